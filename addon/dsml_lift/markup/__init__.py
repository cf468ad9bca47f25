"""Text in, prose and raw calls out. It knows no schema, wire format or proxy.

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

While a reply streams, `gate` holds it back from the first tag that `prose` and `quoting` can't explain. At the end
`forms` finds which form the text has. `named_objects` reads calls with no tags, and `reader` the others by blocks:

    1. `block` reads it: `tags` finds each tag, `sorting` says what it names, and `values` cuts out what it holds.
    2. `checks` asks whether each call is complete and fits its schema.
    3. `cutting` says which stretch of the text each call or refusal covers.
    4. `mentions` and `whole_turn` judge it by the text around it.

To see why a turn was refused, search this folder for the words of its detail.
"""
