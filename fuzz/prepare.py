"""Writes seeds and a dictionary into corpus/, in the layouts that src/fuzz documents."""

import base64
import gzip
import hashlib
import json
import re
from pathlib import Path
from typing import Any, Iterator

ROOT = Path(__file__).resolve().parent.parent
CORPUS = ROOT / "fuzz" / "corpus"
PROVIDERS = re.findall(r'"(\w+)",', (ROOT / "src/fuzz/input.rs").read_text())
FRAMINGS = ["text/event-stream", "application/json", "application/x-ndjson", "application/vnd.amazon.eventstream"]
# A stretch that is repeated to 2^17 bytes.
LONG = b"\xfeand so on\\n\xfe\x11"

MARK = {"cache_control": {"type": "ephemeral"}}
IMAGE = {"type": "image", "source": {"type": "base64", "data": "AAAA"}}
TOOLS = [{"type": "function", "function": {"name": "f", "parameters": {"enum": [1, None]}}}, {"type": "mcp"}]
REQUESTS: dict[str, dict[str, Any]] = {
    "/openai/deployments/d/chat/completions": {
        "stream": True,
        "stream_options": {},
        "max_tokens": 5,
        "tools": TOOLS,
        "messages": [{"role": "user", "content": [{"text": "Hi"}, {"image_url": {"url": "data:image/png;base64,AA"}}]}],
    },
    "/v1/completions": {"prompt": ["Hi", [1, 2]], "n": 2, "best_of": 3},
    "/v1/responses": {"input": [{"type": "reasoning", "id": "r"}, "Hi"], "text": {"format": {"type": "json_schema"}}},
    "/v1/embeddings": {"input": ["Hi", "é中😀"]},
    "/v1/messages": {
        "system": [{"text": "Hi"} | MARK],
        "messages": [{"role": "assistant", "content": "é中😀"}, {"role": "user", "content": [IMAGE | MARK]}],
    },
    "/v1beta/models/g:generateContent": {
        "generationConfig": {"maxOutputTokens": 5},
        "contents": [{"parts": [{"text": "Hi"}, {"inlineData": {"mimeType": "audio/wav", "data": "AA"}}]}],
    },
    "/model/a%3A0/converse": {"inferenceConfig": {"maxTokens": 5}, "system": [{"text": "Hi"}, {"cachePoint": {}}]},
    "/model/a/invoke": {"anthropic_version": "v", "prompt": "Hi", "max_gen_len": 5},
    "/api/generate": {"prompt": "Hi", "images": ["AA"], "options": {"num_predict": -1}},
}


def save(target: str, head: bytes, body: bytes) -> None:
    (CORPUS / target).mkdir(parents=True, exist_ok=True)
    for seed in {head + body, head + body.replace(b'"Hi', b'"' + LONG, 1)}:
        (CORPUS / target / hashlib.sha1(seed).hexdigest()).write_bytes(seed)


def cases(name: str) -> Iterator[dict[str, Any]]:
    return map(json.loads, (ROOT / "tests/cases" / name).read_text().splitlines())


def provider(case: dict[str, Any]) -> int:
    return PROVIDERS.index(case["provider"] if case["provider"] in PROVIDERS else "generic")


def write_seeds() -> None:
    for path, request in REQUESTS.items():
        save("request", f"{path}\n".encode(), json.dumps({"model": "m"} | request).encode())
    for case in cases("responses.jsonl"):
        lines = ["/v1/chat/completions", *(f"{name}:{value}" for name, value in case["headers"].items()), ""]
        head = bytes([provider(case)]) + case["status"].to_bytes(2, "big") + "\n".join(lines).encode()
        save("response", head + b"\n", case["body"].encode())
        save("response", head + b"content-encoding:gzip\n\n", gzip.compress(case["body"].encode(), mtime=0))
    for case in cases("streams.jsonl"):
        framing = FRAMINGS.index(case["content_type"].split(";")[0])
        body = b"".join(base64.b64decode(chunk) if framing == 3 else chunk.encode() for chunk in case["chunks"])
        for encoding, sent in enumerate([body, body, gzip.compress(body, mtime=0)]):
            save("stream", bytes([provider(case), framing, encoding, 0]) + f"{case['path']}\n".encode(), sent)
        if framing == 0:
            save("usage_filter", b"\0", body)


def write_dictionary() -> None:
    """The words that the parsers look for are the short string literals in their source."""
    sources = [path for room in ("wire", "provider") for path in (ROOT / "src" / room).rglob("*.rs")]
    text = "".join(path.read_text() for path in sources if "tests" not in str(path.relative_to(ROOT)))
    words = sorted(set(re.findall(r'"([\w:./ -]{2,40})"', text, re.ASCII)))
    (CORPUS / "words.dict").write_text("".join(f'"{word}"\n"\\"{word}\\":"\n' for word in words))


if __name__ == "__main__":
    write_seeds()
    write_dictionary()
