"""Each safe default, against a scripted agent that runs into it."""

import asyncio
import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pytest

from skillgate_jax.agent.episode import run_episode
from skillgate_jax.agent.trajectory import Stop
from skillgate_jax.errors import InfrastructureError
from skillgate_jax.skills.rendering import skill_text
from skillgate_jax.skills.skill import Skill
from skillgate_jax.tasks.environment import Service
from skillgate_jax.tasks.sandboxes import containers
from skillgate_jax.tasks.sandboxes.opening import prepare
from skillgate_jax.tasks.sandboxes.shell import Keeper
from skillgate_jax.tasks.workspace import OutsideError
from tests.sandboxes import (
    IMAGE,
    Script,
    call,
    checks,
    loopback_server,
    play,
    podman,
    problem,
    processes_with,
    sh,
    unique_seconds,
)

# Perl, because it is small enough for the test image. The server answers with /answer's text.
SERVER = """perl -e 'socket S, 2, 1, 0; bind S, pack "Sna4x8", 2, 8123, "\\x7f\\0\\0\\1" or die;
listen S, 9; $| = 1; while (accept C, S) { sysread C, $_, 9999; print "asked\\n";
syswrite C, "HTTP/1.0 200 OK\\r\\n\\r\\n" . `cat /answer`; close C }'"""
ASK = "curl -s 127.0.0.1:8123"


def hold(megabytes, seconds=0):
    return f"perl -e '$x = 1; $x x= {megabytes} << 20; sleep {seconds}; print qq(held\\n)'"


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def test_the_agent_sees_its_slate_and_nothing_of_the_host(config, tmp_path, monkeypatch):
    monkeypatch.setenv("HOST_TOKEN", "planted")
    monkeypatch.setenv("ftp_proxy", "planted")
    for name in ("listed", "listed/nested", "unlisted"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "SKILL.md").write_text(f"The {name} text.")
    (tmp_path / "listed/run.sh").write_text("echo ran")
    (tmp_path / "listed/link").symlink_to(tmp_path / "unlisted/SKILL.md")
    library = {x: Skill(x, "", "", tmp_path / x) for x in ("listed", "unlisted")}
    library["bare"] = Skill("bare", "", "Only a body.")
    episode, seen = play(
        config,
        [
            sh("find /skills ! -type d | sort; sh /skills/listed/run.sh; cat /skills/bare/*"),
            call("read", path="/skills/listed/SKILL.md"),
            call("write", path="/skills/listed/SKILL.md", content="changed"),
            call("read", path="/skills/listed/link"),
            call("read", path=str(tmp_path / "unlisted/SKILL.md")),
            sh("env; cat /proc/[0-9]*/environ 2>&1 | tr '\\0' '\\n'"),
            sh("ls -d /etc/shadow /etc/ssh /etc/ssl/private /etc/.host/shadow 2>/dev/null"),
        ],
        problem(library=library, slate=["listed", "bare"]),
        observation_chars=100_000,
    )
    files = ["bare/SKILL.md", "listed/SKILL.md", "listed/link", "listed/run.sh"]
    assert seen[0] == "".join(f"/skills/{x}\n" for x in files) + "ran\n" + skill_text(
        library["bare"]
    )
    assert seen[1] == "The listed text." and episode.reads[-1].skill == "listed"
    assert "Read-only" in seen[2] and "No such file" in seen[3] and "No such file" in seen[4]
    assert "PATH=" in seen[5] and "planted" not in seen[5]
    assert seen[6] == "exit code 2"


def test_the_tool_folder_is_on_path_and_read_only(bwrap, tmp_path):
    tools = tmp_path / "tools"
    (tools / "bin").mkdir(parents=True)
    (tools / "bin/greet").write_text("#!/bin/sh\necho hello")
    (tools / "bin/greet").chmod(0o755)
    (tools / "lib/python3.11/site-packages/skillgate_data/answers").mkdir(parents=True)
    (tmp_path / "beside").touch()
    turns = ["greet", f"touch {tools}/new", f"ls {tmp_path}", f"find {tools} -name answers"]
    _, seen = play(bwrap, map(sh, turns), sandbox_tools=str(tools))
    assert seen[0] == "hello\n" and "Read-only" in seen[1] and seen[2:] == ["tools\n", ""]


@pytest.mark.parametrize("agent, verifier", [(False, False), (True, False), (False, True)])
def test_the_network_is_allowed_to_each_separately(config, agent, verifier):
    with loopback_server({"/agent": "", "/verifier": ""}) as (url, asked):
        posed = problem(checks(f"curl -s {url}/verifier; [ -e done ]"))
        turns = [sh(f"curl -s {url}/agent; touch done")]
        episode, _ = play(config, turns, posed, agent_network=agent, verifier_network=verifier)
    assert asked == ["/agent"] * agent + ["/verifier"] * verifier
    assert episode.score == 1


def test_a_task_can_forbid_the_network(bwrap):
    with loopback_server({}) as (url, asked):
        turns = [sh(f"curl -s {url}"), call("web_fetch", url=url)]
        _, seen = play(bwrap, turns, problem(offline=True), agent_network=True)
    assert not asked and "no tool web_fetch" in seen[1]


def test_a_forged_reward_does_not_count_and_the_forger_is_ended(config):
    seconds, left = unique_seconds(), []

    async def verifier(sandbox):
        left.extend(processes_with(seconds))
        return float((await sandbox.run("find /tests /logs/verifier -type f | wc -l")).output)

    forge = "mkdir -p /tests /logs/verifier; touch /tests/x; echo 1 >/logs/verifier/reward.txt"
    turns = [
        sh("ls -d /tests /solution 2>/dev/null"),
        sh(f"{forge}; setsid sleep {seconds} &"),
        sh(f"while sleep 0.01; do {forge}; done", background=True),
    ]
    episode, seen = play(config, turns, problem(verifier))
    assert seen[0] == "exit code 2" and episode.score == 0 and episode.error is None and not left


def test_a_task_can_leave_a_service_running(config):
    turns = [
        sh(f"echo 42 >/answer; {SERVER}", background=True),
        sh(f"until {ASK}; do sleep 0.05; done"),
    ]
    posed = problem(checks(f'[ "$({ASK})" = 42 ]'), keep_processes=True)
    assert play(config, turns, posed)[0].score == 1


def test_what_is_left_running_cannot_reach_the_tests_or_the_reward(bwrap):
    async def verifier(sandbox):
        await sandbox.write("/tests/answer", "42")
        await sandbox.write("/logs/verifier/reward.txt", "0")
        await sandbox.run("rm -f /round; until [ -e /round ]; do :; done; " * 2)
        assert (await sandbox.run("cat /copied")).output == ""
        return float(await sandbox.read("/logs/verifier/reward.txt"))

    forge = "cat /tests/* >>/copied; rm -r /logs /tests; echo 1 >/logs/verifier/reward.txt"
    turns = [sh(f"while sleep 0.01; do {forge}; touch /round; done", background=True)]
    episode, _ = play(bwrap, turns, problem(verifier, keep_processes=True))
    assert (episode.score, episode.error) == (0, None)


def test_services_answer_the_agent_and_are_out_of_its_reach(config, tmp_path):
    (tmp_path / "answer").write_text("42")
    service = Service(name="api", command=SERVER, ready=ASK, files={"/answer": tmp_path / "answer"})

    async def verifier(sandbox):
        assert (await sandbox.services.run(ASK)).output == "42"
        return float((await sandbox.services.read("/logs/services/api.log")).count("asked") == 3)

    turns = [
        sh("ls /answer /logs/services 2>/dev/null"),
        sh("kill -9 -1"),
        sh("sleep 0.5"),
        sh(ASK),
    ]
    episode, seen = play(config, turns, problem(verifier, services=(service,)))
    assert seen[0] == "exit code 2" and (episode.score, episode.error) == (1, None)
    assert seen[3] == "42"


def test_time_is_capped_for_a_command_and_for_the_episode(config):
    seconds = unique_seconds()
    turns = [sh(f"cd /tmp; echo begun; sleep {seconds}", timeout=1), sh("echo alive")]
    episode, seen = play(config, turns)
    assert seen == ["begun\ntimed out; the shell was restarted", "alive\n"]
    posed = problem(task={"max_seconds": 2})
    episode, seen = play(config, [sh("touch done; sleep 60") + sh("true")], posed)
    assert (episode.stop, episode.score) == (Stop.TIMEOUT, 1) and "time is up" in seen[1]


def test_memory_is_capped_for_one_process_and_for_many(config, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    turns = [sh(hold(20)), sh(hold(200)), sh(f"{hold(60, 2)} & " * 4 + "wait"), sh("touch done")]
    episode, seen = play(config, turns, problem(memory_mb=128))
    assert not list(tmp_path.iterdir())
    assert seen[0] == "held\n" and "held\n" not in seen[1] and seen[2].count("held\n") < 4
    assert episode.score == 1


def test_processes_are_capped(config):
    fork = "perl -e 'for (1..100) { $p = fork // last; $p or sleep 60, exit; $n++ } print $n'"
    episode, seen = play(config, [sh(f"touch done; {fork}")], sandbox_processes=32)
    assert 16 < int(seen[0]) < 32 and episode.score == 1


def test_disk_is_capped(config, monkeypatch):
    monkeypatch.setattr(containers, "DISK_WATCH_SECONDS", 0.2)
    turns = [
        sh("head -c 9000000 /dev/zero >big 2>/dev/null; wc -c <big; rm big"),
        sh("for i in 1 2 3; do head -c 3000000 /dev/zero >$i; done && sleep 30"),
        sh("head -c 1000000 /dev/zero >4"),
    ]
    episode, seen = play(config, turns, problem(storage_mb=4))
    assert int(seen[0].split()[-1]) <= 4 << 20
    assert "No space left" in seen[1] or "more than 4 MB of disk" in seen[1]
    assert "No space left" in seen[2] and episode.score == 0


def test_output_is_capped(bwrap):
    turns = ["yes | head -c 200000000", "head -c 9000000 /dev/zero >big; echo alive"]
    _, seen = play(bwrap, [*map(sh, turns), call("read", path="big")], observation_chars=100)
    assert len(seen[0]) == 100 and "too much output" in seen[0]
    assert seen[1:] == ["alive\n", "error: big: File too large"]


def test_an_agent_that_kills_its_shells_carries_on(config):
    turns = ["cd /tmp", "exit 3", "kill -9 $$", "set -e; false", "exec true", "kill -9 -1 1"]
    turns += ["sleep 0.5", "pwd"]  # An engine takes a moment to notice that its shell has gone.
    reads = [call("write", path="/work/done", content="x")]
    episode, seen = play(config, [*reads, *map(sh, turns), *reads])
    assert seen[2] == "exit code 3" and seen[-2:] == ["/tmp\n", "ok"] and episode.score == 1


def test_an_agent_that_stops_every_process_is_still_graded(bwrap):
    episode, _ = play(bwrap, [sh("touch done; kill -STOP -1 1")])
    assert episode.score == 1


@pytest.mark.parametrize("damage", ["rm -rf /bin /lib /lib64", "rm -rf /logs; touch /logs"])
def test_wrecking_the_sandbox_scores_zero(config, damage):
    episode, _ = play(config, [sh(f"{damage}; exit"), sh("true")])
    assert (episode.stop, episode.score) == (Stop.ANSWERED, 0) and "unfit" in episode.error


@pytest.mark.parametrize("failure", [InfrastructureError, OutsideError])
def test_a_verifier_that_cannot_run_gives_no_score(bwrap, failure):
    async def verifier(sandbox):
        touched = not (await sandbox.run("[ -e done ]")).exit_code
        if touched or failure is InfrastructureError:
            raise failure("pytest is not installed")
        return 0.0

    episode, _ = play(bwrap, [sh("touch done")], problem(verifier))
    assert (episode.stop, episode.score) == (Stop.BROKEN, None)
    assert "pytest is not installed" in episode.error


def test_a_sandbox_that_is_ended_from_outside_gives_no_score(bwrap):
    async def verifier(sandbox):
        if not (await sandbox.run("[ -e done ]")).exit_code:
            os.kill(sandbox._machine._pid, signal.SIGKILL)
        return await checks("false")(sandbox)

    episode, _ = play(bwrap, [sh("touch done")], problem(verifier))
    assert (episode.stop, episode.score) == (Stop.BROKEN, None) and "has gone" in episode.error


def test_a_failed_start_is_tried_again(bwrap, monkeypatch):
    prepare([problem().task], bwrap)
    start, failures = Keeper.start, [["sh", "-c", "exit 1"]]
    monkeypatch.setattr(
        Keeper, "start", lambda command, **x: start(failures.pop() if failures else command, **x)
    )
    assert play(bwrap, [sh("touch done")], retries=1)[0].score == 1 and not failures


def test_a_sandbox_that_never_starts_gives_no_score(bwrap):
    service = Service(name="api", command="echo no port", ready="false", ready_seconds=0.5)
    script = Script([])
    episode = asyncio.run(run_episode(problem(services=(service,)), [], script, bwrap))
    assert (episode.stop, episode.score, script.closed) == (Stop.BROKEN, None, 1)
    assert "api did not come up. no port" in episode.error


TRAINER = """
import asyncio, sys
from skillgate_jax.settings import EpisodeConfig
from skillgate_jax.tasks.sandboxes.opening import open_workspace
from skillgate_jax.tasks.task import Environment, Task

async def work(back_end, image, seconds):
    task = Task(task_id="job", instruction="", skills=(), environment=Environment(image=image))
    async with open_workspace(task, EpisodeConfig(sandbox=back_end)) as sandbox:
        await sandbox.exec(f"setsid sleep 6{seconds} & sleep 60")

asyncio.run(work(*(each or None for each in sys.argv[1:])))
"""


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL], ids=["ctrl-c", "killed"])
def test_nothing_outlives_the_trainer(config, ending, tmp_path):
    seconds, image = unique_seconds(), IMAGE if config.sandbox == "podman" else ""
    trainer = subprocess.Popen(
        [sys.executable, "-c", TRAINER, config.sandbox, image, seconds[1:]],
        cwd=Path(__file__).parents[3],
        env=os.environ | {"TMPDIR": str(tmp_path)},
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    )
    try:
        wait_until(lambda: processes_with(seconds))
    finally:
        os.killpg(trainer.pid, ending)
        trainer.wait()
    wait_until(lambda: not processes_with(seconds) and not list(tmp_path.iterdir()))
    assert config.sandbox == "bubblewrap" or not podman("ps", "--all", "--quiet")


@pytest.mark.skipif(os.geteuid() != 0, reason="these tests already run without privileges")
def test_the_guards_hold_for_an_ordinary_user_too(bwrap):
    # This Python may be in root's home. The user gets a view in which it can be reached.
    project, view = Path(__file__).parents[3], ["bwrap", "--dev-bind", "/", "/"]
    needed = [project, Path(sys.prefix), Path(sys.base_prefix)]
    closed = {x for path in needed for x in path.parents if not x.stat().st_mode & 0o001}
    for folder in sorted(closed):
        view += ["--tmpfs", folder]
    for path in needed:
        view += ["--dir", path, "--ro-bind", path, path]
    user = ["setpriv", "--reuid=54321", "--regid=54321", "--clear-groups"]
    tests = [__file__, f"--confcutdir={Path(__file__).parent}", "-k", "not podman and not time_is"]
    with tempfile.TemporaryDirectory() as home:
        os.chown(home, 54321, 54321)
        done = subprocess.run(
            [*view, *user, sys.executable, "-m", "pytest", "-pno:cacheprovider", *tests],
            cwd=project,
            env={"PATH": os.environ["PATH"], "HOME": home, "TMPDIR": home},
            capture_output=True,
            text=True,
        )
    assert done.returncode == 0 and " passed" in done.stdout, done.stdout + done.stderr
