"""Text in, prose and raw calls out. It knows no schema, wire format or proxy.

While a reply streams, `gate` holds it back from the first tag that `prose` and `quoting` can't explain. At the end,
`reader` goes through the whole text, and `block` reads each run of tags in three passes: `tags` finds them, `sorting`
tells tool names and keys from glue, and `values` cuts out what stands between. `checks` then asks the schema,
and `extents` says which stretch of the text each call or refusal covers.

Glue is any tag that names neither a tool nor a key. Every refusal is a `Refusal`, raised with its reason in words.
"""
