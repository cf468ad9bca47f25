"""Writes a model that recites one text, so that a real server leaks at once and nothing has to be downloaded.

It is a one-layer Llama whose attention and feed-forward weights are zero, so each token depends only on the last.
"""

from itertools import pairwise

import gguf
import numpy as np
from gguf.vocab import bytes_to_unicode

END = "<|im_end|>"
# The templates end the prompt with this after a tool's result, and the model then says ANSWER.
ANSWERED = "<|answered|>"
ANSWER = "All done."
# They end it with this after a note from the proxy, and the model then says its text for that, if it has one.
NOTED = "<|noted|>"
_WIDTH = 256
_CERTAIN = 10


def _tokens(text, taken):
    """Pieces of about three characters. A vocabulary has no token twice, so a repeated piece grows."""
    pieces, piece = [], ""
    for character in text:
        piece += character
        if len(piece) >= 3 and piece not in pieces and piece not in taken:
            pieces.append(piece)
            piece = ""
    pieces[-1] += piece
    return pieces


def write_reciter(path, text, chat_template, after_note=""):
    alphabet = bytes_to_unicode()

    def spelled(pieces):
        return ["".join(alphabet[byte] for byte in piece.encode()) for piece in pieces]

    pieces = _tokens(text, taken=[])
    script, answer = spelled(pieces), spelled([ANSWER])
    correction = spelled(_tokens(after_note, taken=pieces)) if after_note else []
    vocabulary = [*alphabet.values(), "ĠĠ", END, ANSWERED, NOTED, *script, *answer, *correction]
    successors = dict(pairwise([*script, END])) | dict(pairwise([ANSWERED, *answer, END]))
    if correction:
        successors |= pairwise([NOTED, *correction, END])
    # Every other token is in state 0, from which the script starts.
    states = {token: state for state, token in enumerate(successors, 1)}
    embedding, output = np.zeros((2, len(vocabulary), _WIDTH), np.float32)
    for number, token in enumerate(vocabulary):
        embedding[number, states.get(token, 0)] = 1
    for state, following in enumerate([script[0], *successors.values()]):
        output[vocabulary.index(following), state] = _CERTAIN

    writer = gguf.GGUFWriter(path, "llama")
    writer.add_block_count(1)
    writer.add_context_length(32768)
    writer.add_embedding_length(_WIDTH)
    writer.add_feed_forward_length(_WIDTH)
    writer.add_head_count(4)
    writer.add_head_count_kv(4)
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_file_type(gguf.LlamaFileType.ALL_F32)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("gpt-2")
    writer.add_token_list(vocabulary)
    writer.add_token_types(
        [gguf.TokenType.CONTROL if token in (END, ANSWERED, NOTED) else gguf.TokenType.NORMAL for token in vocabulary]
    )
    writer.add_token_merges(["Ġ Ġ"])
    writer.add_bos_token_id(vocabulary.index(END))
    writer.add_eos_token_id(vocabulary.index(END))
    writer.add_add_bos_token(False)
    writer.add_chat_template(chat_template)
    writer.add_tensor("token_embd.weight", embedding)
    writer.add_tensor("output.weight", output)
    for name in ("output_norm", "blk.0.attn_norm", "blk.0.ffn_norm"):
        writer.add_tensor(f"{name}.weight", np.ones(_WIDTH, np.float32))
    for name in ("attn_q", "attn_k", "attn_v", "ffn_gate", "ffn_up"):
        writer.add_tensor(f"blk.0.{name}.weight", np.zeros((_WIDTH, _WIDTH), np.float32))
    for name in ("attn_output", "ffn_down"):
        writer.add_tensor(f"blk.0.{name}.weight", np.zeros((_WIDTH, _WIDTH), np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path
