"""Calls the simulator with OpenAI's and Cohere's SDKs and with Tokometer, and prints how their requests differ.

sdk_requests.py BINARY SIMULATOR_URL KEY
"""

import email
import email.policy
import json
import os
import shlex
import subprocess
import sys
import tempfile
import threading
import urllib.error
import urllib.request
import wave
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

import cohere
import openai

BINARY, SIMULATOR, KEY = sys.argv[1:]
VERSION = "2025-04-01-preview"
# Fields of other servers that Tokometer adds for as long as they are accepted, and for which the SDKs have no name.
EXTENSIONS = {"stream_include_usage"}
posts: list[dict[str, Any]] = []


def fields(content_type: str, body: bytes) -> dict[str, Any]:
    if content_type == "application/json":
        return dict(json.loads(body))
    form = email.message_from_bytes(f"content-type: {content_type}\n\n".encode() + body, policy=email.policy.HTTP)
    found: dict[str, Any] = {}
    for part in form.iter_parts():
        name, content = str(part.get_param("name", header="content-disposition")), part.get_payload(decode=True)
        found[name] = (Path(part.get_filename() or "").suffix, content)
    return found


class Recorder(BaseHTTPRequestHandler):
    """Passes each request on to the simulator."""

    def do_GET(self) -> None:
        self.forward(None)

    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers["content-length"]))
        key = {"key": self.headers["api-key"] or self.headers["authorization"], "path": self.path}
        posts.append(key | fields(self.headers["content-type"], body))
        self.forward(body)

    def forward(self, body: bytes | None) -> None:
        try:
            reply = urllib.request.urlopen(urllib.request.Request(SIMULATOR + self.path, body, dict(self.headers)))
        except urllib.error.HTTPError as refusal:
            reply = refusal
        with reply:
            self.send_response_only(reply.status)
            self.send_header("content-type", reply.headers["content-type"])
            self.end_headers()
            # Tokometer never takes its own simulator for a provider.
            self.wfile.write(reply.read().replace(b"tokometer-sim", b"someone"))


def differences(url: str, flags: str, variable: str = "TOKOMETER_API_KEY") -> list[str]:
    """Runs Tokometer, and compares its last request with the one before the run, which was the SDK's."""
    theirs = posts[-1]
    with tempfile.TemporaryDirectory() as out:
        command = [BINARY, "run", url, "-n", "1", "--out", f"{out}/run", *shlex.split(flags)]
        subprocess.run(command, env=os.environ | {variable: KEY}, check=True, stdout=subprocess.DEVNULL)
    # Our rerank query is made up.
    ours = posts[-1] | {name: theirs[name] for name in ["query"] if name in posts[-1]}
    names = sorted((ours.keys() | theirs.keys()) - EXTENSIONS)
    return [
        f"{flags}: {it}: {ours.get(it)!r}, not {theirs.get(it)!r}" for it in names if ours.get(it) != theirs.get(it)
    ]


def check_audio(client: openai.OpenAI, url: str, variable: str, clip: Path) -> list[str]:
    speech = client.audio.speech.create(
        model="sim", voice="echo", input="Good day", response_format="wav", stream_format="audio"
    )
    assert speech.content[:4] == b"RIFF" and len(speech.content) == 44 + 0.8 * 24_000 * 2
    found = differences(url, "--voice echo --prompt 'Good day'", variable)
    events = list(client.audio.transcriptions.create(model="sim", file=clip, temperature=0.0, stream=True))
    assert "".join(event.delta for event in events[:-1]) == events[-1].text and len(events) == 7
    found += differences(url, f"--audio {clip}", variable)
    assert len(client.audio.transcriptions.create(model="sim", file=clip, temperature=0.0).text.split()) == 6
    return found + differences(url, f"--audio {clip} --no-stream", variable)


def check(url: str, clip: Path) -> list[str]:
    azure = openai.AzureOpenAI(azure_endpoint=url, azure_deployment="sim", api_version=VERSION, api_key=KEY)
    found = check_audio(openai.OpenAI(base_url=f"{url}/v1", api_key=KEY), url, "TOKOMETER_API_KEY", clip)
    found += check_audio(azure, str(azure.base_url), "AZURE_OPENAI_API_KEY", clip)

    chunks = azure.chat.completions.create(
        model="sim",
        messages=[{"role": "user", "content": "Hi"}],
        max_completion_tokens=5,
        temperature=0,
        reasoning_effort="low",
        stream=True,
        stream_options={"include_usage": True},
    )
    assert list(chunks)[-1].usage.completion_tokens == 5
    found += differences(str(azure.base_url), "--prompt Hi --output-tokens 5 --think low", "AZURE_OPENAI_API_KEY")

    request: dict[str, Any] = {"model": "sim", "query": "Why?", "documents": ["Because"] * 3}
    assert len(cohere.ClientV2(KEY, base_url=url).rerank(**request).results) == 3
    found += differences(f"{url}/v2", "--model sim --prompt Because --documents 3")
    assert len(cohere.Client(KEY, base_url=url).rerank(**request, return_documents=False).results) == 3
    return found + differences(url, "--prompt Because --documents 3")


if __name__ == "__main__":
    recorder = ThreadingHTTPServer(("127.0.0.1", 0), Recorder)
    threading.Thread(target=recorder.serve_forever, daemon=True).start()
    with tempfile.TemporaryDirectory() as folder:
        with wave.open(f"{folder}/clip.wav", "wb") as file:
            file.setparams((1, 2, 16_000, 0, "NONE", ""))
            file.writeframes(b"\r\n" * 32_000)
        print(json.dumps(check(f"http://127.0.0.1:{recorder.server_port}", Path(folder, "clip.wav"))))
