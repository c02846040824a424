import re
import socket
import subprocess
import sys

import httpx
from click.testing import CliRunner

from synth.commands import cli
from synth.runtime.assets import ASSETS_DIRECTORY


def test_prints_url_serves_photo_and_exits_without_traceback():
    command = [sys.executable, "-m", "synth", "paint", ASSETS_DIRECTORY / "photos" / "rocket.jpg", "--no-browser"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as server:
        try:
            url = server.stdout.readline()
            assert re.fullmatch(r"http://127\.0\.0\.1:\d+/\w{32}/\n", url)
            state = httpx.get(f"{url.strip()}get_state", timeout=None, trust_env=False).json()
        finally:
            server.terminate()
        assert "Traceback" not in server.stderr.read()
    assert state["photo"]["name"] == "rocket.jpg"


def test_busy_port_gives_one_line_error():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
        result = CliRunner().invoke(cli, ["paint", "--no-browser", "--port", str(port)])
    assert result.exit_code == 1
    assert result.output.count("\n") == 1 and f"cannot use port {port}" in result.output


def test_missing_photo_gives_one_line_error(tmp_path):
    result = CliRunner().invoke(cli, ["paint", "--no-browser", str(tmp_path / "none.jpg")])
    assert result.exit_code == 1
    assert result.output.count("\n") == 1 and "none.jpg" in result.output


def test_browser_receives_private_redirect_file_instead_of_token(tmp_path, monkeypatch):
    def inspect_and_interrupt(url):
        (redirect_path,) = tmp_path.glob("*/*.html")
        observed.extend(
            [url == redirect_path.as_uri(), redirect_path.parent.stat().st_mode & 0o777, redirect_path.read_text()]
        )
        raise KeyboardInterrupt

    observed = []
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setattr("webbrowser.open", inspect_and_interrupt)
    monkeypatch.setattr("synth.web.app_state.AppState.warm_up", lambda app_state, timeout: None)
    result = CliRunner().invoke(cli, ["paint"])
    assert result.exit_code == 130
    assert observed[:2] == [True, 0o700] and result.stdout.strip() in observed[2]
    assert not list(tmp_path.iterdir())


def test_busy_port_reports_winsock_message(monkeypatch):
    message = "Only one usage of each socket address is normally permitted"

    def fail_bind(*_):
        raise OSError(10048, message)

    monkeypatch.setattr(socket.socket, "bind", fail_bind)
    result = CliRunner().invoke(cli, ["paint", "--no-browser", "--port", "8400"])
    assert result.exit_code == 1 and result.output.endswith(f"cannot use port 8400: {message}\n")
