"""The two official SDKs behind one interface. Their retry settings are left at the defaults."""

from collections.abc import Iterator

import anthropic
import openai

# The length of the simulator's every answer, a word to a token.
WORDS = 30


class OpenAI:
    provider = "openai"
    errors = openai

    def __init__(self, url: str, key: str) -> None:
        self.client = openai.OpenAI(base_url=f"{url}/v1", api_key=key)

    def ask(self, prompt: str = "Hi") -> str:
        reply = self.client.chat.completions.create(model="gpt-4.1", messages=[{"role": "user", "content": prompt}])
        return reply.choices[0].message.content or ""

    def stream(self) -> Iterator[str]:
        create = self.client.chat.completions.create
        with create(model="gpt-4.1", messages=[{"role": "user", "content": "Hi"}], stream=True) as stream:
            yield from (choice.delta.content or "" for chunk in stream for choice in chunk.choices)


class Anthropic:
    provider = "anthropic"
    errors = anthropic

    def __init__(self, url: str, key: str) -> None:
        self.client = anthropic.Anthropic(base_url=url, api_key=key)

    def ask(self, prompt: str = "Hi") -> str:
        create = self.client.messages.create
        reply = create(model="claude", max_tokens=64, messages=[{"role": "user", "content": prompt}])
        return "".join(block.text for block in reply.content if block.type == "text")

    def stream(self) -> Iterator[str]:
        open_stream = self.client.messages.stream
        with open_stream(model="claude", max_tokens=64, messages=[{"role": "user", "content": "Hi"}]) as stream:
            yield from stream.text_stream


Sdk = OpenAI | Anthropic
