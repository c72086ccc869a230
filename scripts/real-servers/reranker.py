"""Converts the cross-encoder ms-marco-MiniLM to a GGUF file, with its classifier."""

import json
from pathlib import Path

import gguf
from model_files import Json, convert, read_tensors

HEAD_NAMES = {"pooler.dense": "cls", "classifier": "cls.output"}


def add_vocabulary(writer: gguf.GGUFWriter, folder: Path) -> None:
    tokenizer: Json = json.loads((folder / "tokenizer.json").read_bytes())
    ids: dict[str, int] = tokenizer["model"]["vocab"]
    special = {added["content"] for added in tokenizer["added_tokens"]}
    pieces = sorted(ids, key=ids.__getitem__)
    # WordPiece marks the pieces that continue a word, and llama.cpp those that start one.
    marked = [piece if piece in special else ("\u2581" + piece).removeprefix("\u2581##") for piece in pieces]
    writer.add_tokenizer_model("bert")
    writer.add_token_list(marked)
    writer.add_token_types([gguf.TokenType.CONTROL if piece in special else gguf.TokenType.NORMAL for piece in pieces])
    writer.add_bos_token_id(ids["[CLS]"])
    writer.add_eos_token_id(ids["[SEP]"])
    writer.add_sep_token_id(ids["[SEP]"])
    writer.add_add_bos_token(True)
    writer.add_add_eos_token(True)
    writer.add_add_sep_token(False)


def fill(writer: gguf.GGUFWriter, folder: Path, config: Json) -> None:
    writer.add_causal_attention(False)
    for key, add in {
        "max_position_embeddings": writer.add_context_length,
        "num_hidden_layers": writer.add_block_count,
        "hidden_size": writer.add_embedding_length,
        "intermediate_size": writer.add_feed_forward_length,
        "num_attention_heads": writer.add_head_count,
        "layer_norm_eps": writer.add_layer_norm_eps,
        "type_vocab_size": writer.add_token_type_count,
    }.items():
        add(config[key])
    add_vocabulary(writer, folder)

    names = gguf.TensorNameMap(gguf.MODEL_ARCH.BERT, config["num_hidden_layers"])
    for name, weights in read_tensors(folder / "model.safetensors"):
        layer, part = name.removeprefix("bert.").rsplit(".", 1)
        writer.add_tensor(f"{HEAD_NAMES.get(layer) or names[layer]}.{part}", weights)


if __name__ == "__main__":
    convert("bert", fill)
