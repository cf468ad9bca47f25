"""Writes a model that recites one text, so that a real server leaks at once and nothing has to be downloaded.

It is a one-layer Llama whose attention and feed-forward weights are zero, so each token depends only on the last.
"""

import gguf
import numpy as np
from gguf.vocab import bytes_to_unicode

END = "<|im_end|>"
# The templates end the prompt with this after a tool's result, and the model then says ANSWER.
ANSWERED = "<|answered|>"
ANSWER = "All done."
_WIDTH = 256
_CERTAIN = 10


def _tokens(text):
    """Pieces of about three characters. A vocabulary has no token twice, so a repeated piece grows."""
    pieces, piece = [], ""
    for character in text:
        piece += character
        if len(piece) >= 3 and piece not in pieces:
            pieces.append(piece)
            piece = ""
    pieces[-1] += piece
    return pieces


def write_reciter(path, text, chat_template):
    alphabet = bytes_to_unicode()
    recited = ["".join(alphabet[byte] for byte in piece.encode()) for piece in [*_tokens(text), ANSWER]]
    vocabulary = [*alphabet.values(), "ĠĠ", END, ANSWERED, *recited]
    *script, answer = recited
    # Every token of a prompt is in state 0, from which the script starts.
    states = {token: state for state, token in enumerate([*script, ANSWERED, answer], 1)}
    embedding, output = np.zeros((2, len(vocabulary), _WIDTH), np.float32)
    for number, token in enumerate(vocabulary):
        embedding[number, states.get(token, 0)] = 1
    for state, following in enumerate([*script, END, answer, END]):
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
        [gguf.TokenType.CONTROL if token in (END, ANSWERED) else gguf.TokenType.NORMAL for token in vocabulary]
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
