"""A real chat model for tests and benchmarks: SmolLM2-360M-Instruct behind llama.cpp's server.

`python tests/helpers/llama.py` downloads and converts the model, once. `serve` then needs `llama-server` on PATH.
Give either the size `1.7B` for the larger model, which is too slow for tests.
"""

import json
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path
from types import SimpleNamespace

import httpx2

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "perdure-tests"


def model_file(size="360M"):
    return CACHE / f"SmolLM2-{size}-Instruct-Q8_0.gguf"


def missing(size="360M"):
    """Why `serve` cannot work on this machine, or None."""
    if not shutil.which("llama-server"):
        return "llama-server is not on PATH: install llama.cpp"
    if not model_file(size).is_file():
        return f"the chat model is not prepared: run `python tests/helpers/llama.py {size}`"
    return None


@contextmanager
def serve(folder, context=4096, port=None, size="360M"):
    """Run a server until the block ends. A later server in the same folder finds the slots that this one saved."""
    if reason := missing(size):
        raise RuntimeError(reason)
    slots, log = Path(folder) / "slots", Path(folder) / "llama-server.log"
    slots.mkdir(parents=True, exist_ok=True)
    port = _free_port(port)
    command = ["llama-server", "-m", model_file(size), "--jinja", "--offline", "--host", "127.0.0.1"]
    command += ["--port", str(port)]
    command += ["-c", str(context), "-np", "1", "--slot-save-path", slots, "-t", "2", "--poll", "0"]
    env = {name: value for name, value in os.environ.items() if not name.startswith("LLAMA_")}
    # Waiting threads should leave the cores to other tests. A build with OpenMP takes that from here, not from --poll.
    env |= {"OMP_WAIT_POLICY": "passive", "KMP_BLOCKTIME": "0"}
    with log.open("ab") as output:
        process = subprocess.Popen(command, env=env, stdin=subprocess.DEVNULL, stdout=output, stderr=output)
    try:
        _wait(process, port, log)
        yield SimpleNamespace(url=f"http://127.0.0.1:{port}/v1", port=port, process=process)
    finally:
        process.kill()
        process.wait()


def _free_port(wanted):
    """A port in use raises here; otherwise its owner could answer /health in place of our server."""
    with socket.create_server(("127.0.0.1", wanted or 0)) as probe:
        return probe.getsockname()[1]


def _wait(process, port, log):
    deadline = time.monotonic() + 120
    with httpx2.Client(trust_env=False) as client:
        while process.poll() is None and time.monotonic() < deadline:
            with suppress(httpx2.TransportError):
                if client.get(f"http://127.0.0.1:{port}/health").status_code == 200:
                    return
            time.sleep(0.05)
    raise RuntimeError(
        f"llama-server did not become ready. The end of {log}:\n{log.read_text(errors='replace')[-2000:]}"
    )


def prepare(size="360M"):
    model, repository = model_file(size), f"HuggingFaceTB/SmolLM2-{size}-Instruct"
    if model.is_file():
        return model
    os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
    from huggingface_hub import hf_hub_download

    # Each file by its name: a mirror need not be able to list a repository.
    for name in ["config.json", "model.safetensors", "tokenizer.json", "tokenizer_config.json"]:
        source = Path(hf_hub_download(repository, name)).parent
    CACHE.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=CACHE) as scratch:
        draft = Path(scratch) / model.name
        _convert(source, draft, repository)
        with draft.open("rb") as written:
            os.fsync(written.fileno())
        draft.replace(model)
    return model


def _convert(source, target, repository):
    import gguf

    config = json.loads((source / "config.json").read_bytes())
    writer = gguf.GGUFWriter(target, "llama")
    writer.add_name(repository)
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_Q8_0)
    writer.add_quantization_version(gguf.GGML_QUANT_VERSION)
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])

    tokenizer = json.loads((source / "tokenizer.json").read_bytes())
    tokens = sorted(tokenizer["model"]["vocab"], key=tokenizer["model"]["vocab"].get)
    special = {token["content"] for token in tokenizer["added_tokens"] if token["special"]}
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")  # splits numbers into single digits
    writer.add_token_list(tokens)
    writer.add_token_types([gguf.TokenType.CONTROL if token in special else gguf.TokenType.NORMAL for token in tokens])
    writer.add_token_merges(tokenizer["model"]["merges"])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)  # the template writes it
    writer.add_chat_template(json.loads((source / "tokenizer_config.json").read_bytes())["chat_template"])

    # The embeddings are tied, so there is no output matrix: llama.cpp then uses the input one.
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    half_head = config["hidden_size"] // config["num_attention_heads"] // 2
    q8 = gguf.GGMLQuantizationType.Q8_0
    for original, weights in _tensors(source / "model.safetensors"):
        name = names.get_name(original, try_suffixes=[".weight"])
        if name.endswith(("attn_q.weight", "attn_k.weight")):
            # transformers rotates row i of a head with row i + half_head; llama.cpp rotates neighbours.
            weights = weights.reshape(-1, 2, half_head, weights.shape[1]).swapaxes(1, 2).reshape(weights.shape)
        if weights.ndim == 1:
            writer.add_tensor(name, weights)
        else:
            writer.add_tensor(name, gguf.quantize(weights, q8), raw_dtype=q8)

    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _tensors(path):
    """Each tensor of a safetensors file, as float32. numpy has no bfloat16, which is the upper half of a float32."""
    import numpy as np

    data = np.memmap(path, mode="r")
    body = 8 + int.from_bytes(data[:8].tobytes(), "little")
    header = json.loads(data[8:body].tobytes())
    header.pop("__metadata__", None)
    for name, entry in header.items():
        if entry["dtype"] != "BF16":
            raise ValueError(f"{name} in {path} is {entry['dtype']}; only BF16 can be converted")
        start, end = entry["data_offsets"]
        halves = np.asarray(data[body + start : body + end]).view("<u2")
        yield name, (halves.astype(np.uint32) << 16).view(np.float32).reshape(entry["shape"])


if __name__ == "__main__":
    print(prepare(*sys.argv[1:]))
