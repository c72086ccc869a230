"""Serves one Piper voice on OpenAI's speech route, sentence by sentence. Piper's own server has another API."""

import argparse
import base64
import json
import struct
from collections.abc import Iterator
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from piper import PiperVoice, SynthesisConfig

VOICE_NAME = "ljspeech"
# Without noise, one text always gives audio of one length.
STEADY = SynthesisConfig(noise_scale=0, noise_w_scale=0)
UNKNOWN_SIZE = 0xFFFFFFFF


def pieces(voice: PiperVoice, text: str, with_header: bool) -> Iterator[bytes]:
    rate = voice.config.sample_rate
    if with_header:
        yield struct.pack("<4sI8sIHHIIHH", b"RIFF", UNKNOWN_SIZE, b"WAVEfmt ", 16, 1, 1, rate, rate * 2, 2, 16)
        yield struct.pack("<4sI", b"data", UNKNOWN_SIZE)
    for sentence in voice.synthesize(text, STEADY):
        yield sentence.audio_int16_bytes


def as_events(audio: Iterator[bytes]) -> Iterator[bytes]:
    def event(**fields: str) -> bytes:
        return f"data: {json.dumps(fields)}\n\n".encode()

    for piece in audio:
        yield event(type="speech.audio.delta", audio=base64.b64encode(piece).decode())
    yield event(type="speech.audio.done")


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    voice: PiperVoice

    def reply(self, status: int, content_type: str, body: Iterator[bytes]) -> None:
        self.send_response(status)
        self.send_header("content-type", content_type)
        self.send_header("transfer-encoding", "chunked")
        self.end_headers()
        for piece in body:
            self.wfile.write(b"%x\r\n%b\r\n" % (len(piece), piece))
        self.wfile.write(b"0\r\n\r\n")

    def reply_json(self, status: int, body: Any) -> None:
        self.reply(status, "application/json", iter([json.dumps(body).encode()]))

    def do_GET(self) -> None:
        pages = {"/v1/models": {"data": [{"id": "piper"}]}, "/v1/audio/voices": {"voices": [VOICE_NAME]}}
        self.reply_json(200 if self.path in pages else 404, pages.get(self.path, {"error": "no such route"}))

    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers["content-length"]))
        if self.path != "/v1/audio/speech":
            return self.reply_json(404, {"error": "no such route"})
        request = json.loads(body)
        form = request.get("response_format")
        if request.get("voice") != VOICE_NAME or form not in ("wav", "pcm"):
            return self.reply_json(400, {"error": f"expected the voice {VOICE_NAME}, and wav or pcm"})
        audio = pieces(self.voice, request["input"], with_header=form == "wav")
        if request.get("stream_format") == "sse":
            return self.reply(200, "text/event-stream", as_events(audio))
        return self.reply(200, f"audio/{form}", audio)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("voice", help="the voice's .onnx file")
    parser.add_argument("port", type=int)
    arguments = parser.parse_args()
    Handler.voice = PiperVoice.load(arguments.voice)
    ThreadingHTTPServer(("127.0.0.1", arguments.port), Handler).serve_forever()
