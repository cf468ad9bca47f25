"""Text in, prose and raw calls out. It knows no wire format, and asks the request about tools and schemas.

Models damage what stands between names and values, and seldom the names and values. So those carry the meaning.

    marker    The token ｜DSML｜, however it is spelled. A tag with one, or another model's special token, is *marked*.
              Any other tag is *plain*.
    key       The name of a parameter. Its *value* is the text up to its closer.
    glue      A tag that names neither a tool nor a key: a closer, or a *wrapper* around the calls.
    block     A run of tags and the values between them. All other text is *prose*.
    body      A call's arguments, written as one object.
    dialect   Another model's tags, as a table.
    lost      Said of a call that was meant and can't be read. No call after it runs.
    cut off   Said of a turn that did not end by itself, as at the limit of tokens.

Its three parts:

    streaming/    While a reply arrives, `gate` passes prose, and holds from the first tag that `prose` and `quoting`
                  can't explain, or from a line that may be a name and an object.
    whole_text/   At the end, `forms` finds which form the text has. `named_objects` reads calls with no tags, and
                  `reader` the others by blocks. `mentions` and `whole_turn` judge a block by the text around it.
    one_block/    `block` reads one: `sorting` says what each tag names, `values` cuts out what it holds, `checks` asks
                  whether a call is complete and fits its schema, and `cutting` says which text each piece covers.

They share `tags`, which finds tags, `dialects`, the tables of other models' tags, and `pieces`, which they return.

To see why a turn was refused, search this folder for the words of its detail.
"""
