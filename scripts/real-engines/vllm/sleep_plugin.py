"""The entry point that sleep_platform-0.dist-info names. It may not import vLLM."""


def platform() -> str:
    return "sleep_platform.SleepPlatform"
