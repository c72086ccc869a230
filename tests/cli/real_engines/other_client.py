"""A client that shares no code with Tokometer. Each command prints what it measured, as JSON."""

import io
import json
import sys
import urllib.request
from pathlib import Path
from typing import Any

import jiwer
import openai
import soundfile


def speak(url: str, folder: str, *texts: str) -> float:
    """Saves each text's speech in a folder for each format, and returns the seconds of all."""
    client, seconds = openai.OpenAI(base_url=f"{url}/v1", api_key="none"), 0.0
    for index, text in enumerate(texts):
        reply = client.audio.speech.create(model="piper", voice="ljspeech", input=text, response_format="wav")
        samples, rate = soundfile.read(io.BytesIO(reply.content))
        seconds += len(samples) / rate
        for form in ("wav", "flac", "ogg", "mp3"):
            Path(folder, form).mkdir(exist_ok=True)
            soundfile.write(Path(folder, form, f"{index}.{form}"), samples, rate)
            Path(folder, form, f"{index}.txt").write_text(text)
    return seconds


def transcribe(url: str, folder: str) -> float:
    """The word error rate over the folder."""
    client, files = openai.OpenAI(base_url=f"{url}/v1", api_key="none"), sorted(Path(folder).glob("*.wav"))
    heard = [client.audio.transcriptions.create(model="whisper-tiny", file=file).text for file in files]
    spoken = [file.with_suffix(".txt").read_text() for file in files]
    plain = jiwer.Compose([jiwer.ToLowerCase(), jiwer.SubstituteRegexes({"-": " "}), jiwer.RemovePunctuation()])
    return float(jiwer.wer(plain(spoken), plain(heard)))


def generate(url: str, text: str) -> list[int]:
    """The tokens in and out, and the characters out, of a reply of 24 tokens from SGLang's own route."""
    body = {"text": text, "sampling_params": {"max_new_tokens": 24, "temperature": 0, "ignore_eos": True}}
    request = urllib.request.Request(f"{url}/generate", json.dumps(body).encode(), {"content-type": "application/json"})
    with urllib.request.urlopen(request) as response:
        reply = json.load(response)
    return [reply["meta_info"]["prompt_tokens"], reply["meta_info"]["completion_tokens"], len(reply["text"])]


if __name__ == "__main__":
    commands: dict[str, Any] = {"speak": speak, "transcribe": transcribe, "generate": generate}
    print(json.dumps(commands[sys.argv[1]](*sys.argv[2:])))
