"""Models without a network. The Hub is a port on loopback that is closed, silent or a mirror."""

import argparse
import http.server
import json
import socket
import threading

import huggingface_hub
import pytest
from huggingface_hub import constants

import skillgate_jax as sg
from skillgate_jax import hub
from skillgate_jax.cli import evaluate, output
from skillgate_jax.models.loading import model_folder
from skillgate_jax.models.policy import load_tokenizer
from tests.faults import refusal
from tests.tiny import write_model

NAME, COMMIT = "someone/tiny", "a" * 40


@pytest.fixture
def port(tmp_path, monkeypatch):
    """Bound, so that it is nobody else's, and closed until a test listens on it."""
    with socket.socket() as bound:
        bound.bind(("127.0.0.1", 0))
        address = f"http://127.0.0.1:{bound.getsockname()[1]}"
        files = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, address)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", files)
        monkeypatch.setattr(constants, "ENDPOINT", address)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
        monkeypatch.setattr(huggingface_hub.hf_api.api, "endpoint", address)
        monkeypatch.setattr(hub, "PATIENCE", 0.2)
        yield bound


@pytest.fixture
def cached(tmp_path):
    repository = tmp_path / "cache/models--someone--tiny"
    (repository / "refs").mkdir(parents=True)
    (repository / "refs/main").write_text(COMMIT)
    return write_model(repository / "snapshots" / COMMIT)


@pytest.mark.parametrize("network", ["offline", "closed", "silent"])
def test_a_model_that_is_not_cached_gives_one_message(port, network, monkeypatch, capsys, caplog):
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", network == "offline")
    if network == "silent":
        port.listen()
    message = refusal(["eval", f"--model={NAME}"], capsys, caplog)
    assert f"{NAME!r} is not a folder, is not cached" in message and message.count("\n") == 1
    with pytest.raises(sg.UserError, match="is not cached"):
        load_tokenizer(NAME)


class Mirror(http.server.BaseHTTPRequestHandler):
    """Lists two files, and serves the listing as each of them."""

    FILES = json.dumps({"id": NAME, "siblings": [{"rfilename": f} for f in ("a.json", "b.bin")]})

    def do_HEAD(self):
        self.send_response(200)
        headers = {"X-Repo-Commit": COMMIT, "ETag": '"1"', "Content-Length": str(len(self.FILES))}
        for header in headers.items():
            self.send_header(*header)
        self.end_headers()

    def do_GET(self):
        self.do_HEAD()
        self.wfile.write(self.FILES.encode())


def test_a_mirror_that_is_given_years_to_answer_serves_the_files_that_match(port, monkeypatch):
    monkeypatch.setattr(hub, "PATIENCE", 60)
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(constants, "HF_HUB_ETAG_TIMEOUT", 1_500_000_000)
    with http.server.ThreadingHTTPServer(port.getsockname(), Mirror, False) as server:
        server.socket.close()
        server.socket = port
        server.server_activate()
        threading.Thread(target=server.serve_forever).start()
        try:
            folder = hub.find_model(NAME, ["*.json"])
        finally:
            server.shutdown()
    assert {file.name: file.read_text() for file in folder.iterdir()} == {"a.json": Mirror.FILES}


def test_a_cached_model_loads_without_a_request_or_a_bar(port, cached, capsys):
    port.listen()
    port.setblocking(False)
    assert sg.load_policy(NAME).folder == cached
    assert "Fetching" not in capsys.readouterr().err
    with pytest.raises(BlockingIOError):
        port.accept()


def test_a_cache_without_the_weights_serves_only_what_needs_none(port, cached):
    (cached / "model.safetensors").unlink()
    assert model_folder(NAME, weights=False) == cached
    with pytest.raises(sg.UserError, match="is not cached"):
        model_folder(NAME)


def test_an_export_on_the_hub_is_evaluated_with_its_own_prompt(port, cached, monkeypatch):
    manifest = {"format_version": 1, "files": [], "settings": {"description_chars": 77}}
    (cached / "skillgate.json").write_text(json.dumps(manifest))
    monkeypatch.setattr(evaluate, "evaluate", lambda config: config)
    monkeypatch.setattr(output, "of_run", lambda config: config)
    parser = argparse.ArgumentParser()
    evaluate.add_flags(parser, full_help=True)
    config = evaluate.run(parser.parse_args([f"--model={NAME}"]))
    assert (config.model, config.description_chars) == (NAME, 77)


def test_an_adapter_that_rests_on_itself_is_refused(tmp_path):
    config = {"base_model_name_or_path": str(tmp_path), "r": 1, "lora_alpha": 1}
    (tmp_path / "adapter_config.json").write_text(json.dumps(config))
    with pytest.raises(sg.UserError, match="rests on itself"):
        sg.load_policy(tmp_path)


@pytest.mark.parametrize("name", ["config.json", "tokenizer.json", "generation_config.json"])
def test_a_models_half_written_file_gives_one_message(tmp_path, name):
    file = write_model(tmp_path) / name
    file.write_bytes(file.read_bytes()[:15])
    with pytest.raises(sg.UserError, match=f"^{tmp_path}.*$"):
        sg.load_policy(tmp_path)
