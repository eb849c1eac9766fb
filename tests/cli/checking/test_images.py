"""`sagedock check` on our images, and on a tiny foreign one with each fault switched on in turn."""

import json
import uuid

import pytest

from sagedock.checking import training
from sagedock.checking.run import CheckRequest, run_checks
from sagedock.checking.sample import Sample
from sagedock.containers import quotas
from sagedock.images.building.base_image import ensure_base_image
from support.command import one_line_error, sagedock
from support.containers import docker
from support.files import write_tree
from support.selection import sample_rows

LABEL = "com.amazonaws.sagemaker.capabilities"

# Perl, because the base image has it and no Python.
SERVE = r"""
    #!/usr/bin/perl
    use strict; use IO::Socket::INET;
    sub fault { grep { $_ eq $_[0] } split /,/, $ENV{FAULTS} // "" }
    $SIG{PIPE} = "IGNORE";
    $SIG{TERM} = sub { exit(fault("crashes-on-stop") ? 1 : 0) } unless fault("ignores-sigterm");
    die "cannot start\n" if fault("crashes");
    open(my $cache, ">", "/opt/ml/model/cache") or die "cache: $!\n" if fault("writes-model");
    die "no weights\n" if fault("needs-weights") && !-e "/opt/ml/model/weights.bin";
    die "no settings\n" if fault("needs-own-code") && !-e "/opt/ml/code/serve";
    if (`cat /opt/ml/model/code/* 2>&1` =~ /raise/ && !fault("always-healthy")) {
        exit(fault("hides-failure") ? 0 : 1);
    }
    my $port = !fault("fixed-port") && $ENV{SAGEMAKER_BIND_TO_PORT} || 8080;
    my $server = IO::Socket::INET->new(LocalPort => $port, Listen => 9, ReuseAddr => 1);
    my %models;

    sub answer {
        my ($route, $body) = @_;
        return fault("never-healthy") ? 503 : 200 if $route eq "GET /ping";
        return fault("no-post-ping") ? 405 : 200 if $route eq "POST /ping";
        if ($route eq "POST /invocations") {
            sleep 4 if fault("blocks-ping");
            return 404 if fault("no-invocations");
            return (200, "x" x 27_000_000) if $body eq "much";
            return $body eq "bad" ? (400, "unreadable") : (200, "echo $body");
        }
        return 404 if fault("no-models");
        if ($route eq "POST /models") {
            my ($name) = $body =~ /"model_name": "(\w+)"/;
            return $models{$name}++ && !fault("no-conflict") ? 409 : 200;
        }
        if ($route =~ m{^GET /models(?:\?next_page_token=(\d+))?$}) {
            return (200, '["first", "second"]') if fault("bad-list");
            my ($at, @names) = ($1 // 0, sort keys %models);
            my $more = $at < $#names ? ', "nextPageToken": "' . ($at + 1) . '"' : "";
            return (200, qq({"models": [{"modelName": "$names[$at]"}]$more}));
        }
        my ($method, $name) = $route =~ m{^(\w+) /models/(\w+)};
        return fault("no-404") && $method eq "POST" ? 500 : 404 unless $models{$name};
        delete $models{$name} if $method eq "DELETE" && !fault("never-unloads");
        return (200, qq({"modelName": "$name"}));
    }

    while (1) {
        my $client = $server->accept or next;
        my $head = do { local $/ = "\r\n\r\n"; <$client> } or next;
        read $client, my $body, $head =~ /Content-Length: (\d+)/i ? $1 : 0;
        my ($status, $text) = answer($head =~ /^(\S+ \S+)/, $body);
        print $client "HTTP/1.0 $status X\r\nContent-Type: text/plain\r\n\r\n", $text // "";
        close $client;
    }
"""

TRAIN = r"""
    #!/bin/bash
    fault() { [[ ,$FAULTS, == *,$1,* ]]; }
    fault missing && exec no-such-program
    fault built-in && exit 0
    tar -xzf /opt/ml/input/sourcedir.tar.gz -C /tmp
    fault no-channels || export SM_CHANNEL_TRAINING=/opt/ml/input/data/training
    SM_MODEL_DIR=/opt/ml/model /tmp/probe.sh --epochs 1 &
    script=$!
    if fault impatient; then trap 'kill -STOP $script; : > /opt/ml/output/data/signalled; exit' TERM
    elif ! fault keeps-sigterm; then trap 'kill $script' TERM; fi
    while [[ -e /proc/$script ]]; do wait $script; done
    wait $script; code=$?
    fault lingers && [[ -e /opt/ml/output/data/saved ]] && sleep 9999
    fault hides-failure && exit 0
    ((code)) && echo "The script failed." > /opt/ml/output/failure
    exit $code
"""


@pytest.fixture(scope="module")
def foreign(docker_engine, tmp_path_factory):
    """Image names, by kind."""
    folder = write_tree(tmp_path_factory.mktemp("foreign"), {"serve": SERVE, "train": TRAIN})
    for program in folder.iterdir():
        program.chmod(0o755)
    base, stem = ensure_base_image(), f"sagedock-test-{uuid.uuid4().hex[:12]}"
    # The first label keeps these layers apart from those of any other run.
    plain = f"LABEL test={stem}\nCOPY serve train /usr/local/bin/"
    recipes = {
        "plain": plain,
        "labelled": f"{plain}\nLABEL {LABEL}.multi-models=true {LABEL}.accept-bind-to-port=true",
        "own-code": f"{plain}\nCOPY serve /opt/ml/code/",
        "hollow": f"LABEL test={stem} {LABEL}.multi-models=True\nUSER nobody",
    }
    images = {}
    try:
        for kind, recipe in recipes.items():
            (folder / "Dockerfile").write_text(f"FROM {base}\n{recipe}\n")
            docker("build", "--quiet", f"--tag={stem}:{kind}", folder)
            images[kind] = f"{stem}:{kind}"
        yield images
    finally:
        docker("rmi", *reversed(images.values()), check=False)


def findings_for(image, faults="", **options):
    report = run_checks(CheckRequest(image=image, environment={"FAULTS": faults}, **options))
    findings = [finding for own in report.subjects.values() for finding in own]
    print(report.as_json())
    return findings


def having(status, findings):
    return {finding.check: finding.detail for finding in findings if finding.status == status}


def assert_fails(findings, expected):
    failures = having("fail", findings)
    assert failures.keys() == expected.keys()
    for check, phrase in expected.items():
        assert phrase in failures[check]


SERVING_CHECKS = {
    *("platform", "labels", "start", "read-only model", "ping", "request", "signals"),
    *("exit code", "broken model", "port"),
    *(f"models: {step}" for step in ("start", "load", "list", "invoke", "unload")),
}
TRAINING_CHECKS = {
    *("platform", "start", "inputs", "success", "exit code", "failure reason", "signals")
}


@sample_rows("pytorch")
@pytest.mark.parametrize(
    ("job", "checks"), [("training", TRAINING_CHECKS), ("inference", SERVING_CHECKS)]
)
def test_our_images_pass(image_of, framework, version, job, checks):
    done = sagedock("check", "--image", image_of(framework, job, version), "--json")
    assert done.returncode == 0, done.stdout + done.stderr
    findings = json.loads(done.stdout)["findings"]
    assert {finding["check"] for finding in findings} == checks
    # Only a ping's speed depends on how busy this machine is.
    assert [f for f in findings if f["status"] != "pass" and f["check"] != "ping"] == []


def test_a_sound_foreign_image_passes(foreign):
    assert having("pass", findings_for(foreign["labelled"])).keys() >= SERVING_CHECKS - {"ping"}
    assert having("pass", findings_for(foreign["plain"], job="training")).keys() == TRAINING_CHECKS


def test_code_that_an_image_keeps_in_opt_ml_is_not_hidden(foreign):
    assert_fails(findings_for(foreign["own-code"], "needs-own-code"), {})


@pytest.mark.parametrize(
    ("kind", "faults", "expected"),
    [
        ("plain", "crashes", {"start": 'Its log ends: "cannot start"'}),
        ("plain", "writes-model", {"read-only model": "Write under /tmp"}),
        (
            "plain",
            "no-invocations,crashes-on-stop,hides-failure",
            {"request": "answered 404", "exit code": "exited 1", "broken model": "exited 0"},
        ),
        ("labelled", "no-models", {"models: load": "POST /models answered 404"}),
        (
            "labelled",
            "no-conflict,bad-list,no-404,never-unloads",
            {
                "models: load": "expects 409",
                "models: list": '{"models": [',
                "models: invoke": "expects 404",
                "models: unload": "after its DELETE answered 200",
            },
        ),
    ],
)
def test_a_fault_in_serving_fails_its_own_check(foreign, kind, faults, expected):
    assert_fails(findings_for(foreign[kind], faults), expected)


def test_a_server_that_is_never_healthy_fails_at_the_timeout(foreign):
    findings = findings_for(foreign["plain"], "never-healthy", startup_timeout=1)
    assert_fails(findings, {"start": "/ping still"})


def test_a_label_that_the_server_does_not_honour_fails(foreign, monkeypatch):
    monkeypatch.setattr("sagedock.checking.serving._SLACK_SECONDS", 1)
    findings = findings_for(foreign["labelled"], "fixed-port")
    assert_fails(findings, {"port": "SAGEMAKER_BIND_TO_PORT"})


def test_a_server_that_ignores_sigterm_fails(foreign, monkeypatch):
    monkeypatch.setattr(quotas, "STOP_SECONDS", 1)
    assert_fails(findings_for(foreign["plain"], "ignores-sigterm"), {"signals": "after SIGTERM"})


@pytest.mark.parametrize(
    ("fault", "phrase"), [("no-post-ping", "answered 405"), ("blocks-ping", "During a request")]
)
def test_what_may_go_unnoticed_only_warns(foreign, fault, phrase):
    findings = findings_for(foreign["plain"], f"{fault},always-healthy")
    assert_fails(findings, {})
    warnings = having("warn", findings)
    assert warnings.keys() == {"labels", "ping", "broken model"}
    assert phrase in warnings["ping"]


@pytest.mark.parametrize(
    ("body", "phrase"), [(b"bad", "answered 400 (unreadable)"), (b"much", "over the 26,214,400")]
)
def test_a_foreign_image_takes_the_users_model_and_sample(foreign, tmp_path, body, phrase):
    model = str(write_tree(tmp_path, {"weights.bin": "x"}))
    options = {"path": model, "sample": Sample(body, "text/csv")}
    findings = findings_for(foreign["plain"], "needs-weights", **options)
    assert_fails(findings, {"request": phrase})


@pytest.mark.parametrize(
    ("faults", "expected"),
    [
        ("missing", {"start": "no-such-program: not found"}),
        ("built-in", {"exit code": "exited 0"}),
        (
            "no-channels,hides-failure,impatient",
            {"inputs": "SM_CHANNEL_TRAINING", "exit code": "exited 0", "signals": "before the"},
        ),
    ],
)
def test_a_fault_in_training_fails_its_own_check(foreign, faults, expected):
    assert_fails(findings_for(foreign["plain"], faults, job="training"), expected)


@pytest.mark.parametrize(
    ("fault", "limits", "phrase"),
    [("keeps-sigterm", quotas, "never reached"), ("lingers", training, "still ran")],
)
def test_a_job_that_does_not_stop_fails(foreign, monkeypatch, fault, limits, phrase):
    monkeypatch.setattr(limits, "STOP_SECONDS", 2)
    assert_fails(findings_for(foreign["plain"], fault, job="training"), {"signals": phrase})


def test_an_image_with_no_programs_gets_a_table_and_exit_code_1(foreign):
    before = docker("ps", "--all", "--quiet", f"--filter=ancestor={foreign['hollow']}")
    for job, program in (("inference", "serve"), ("training", "train")):
        done = sagedock("check", foreign["hollow"], f"--job={job}")
        rows = {" ".join(line.split()[:2]): line for line in done.stdout.splitlines()}
        assert done.returncode == 1
        assert f'"{program}": executable file not found' in rows["FAIL start"].replace("\\", "")
        assert "runs as nobody" in rows["WARN platform"]
        assert job == "training" or "is 'True'" in rows["FAIL labels"]
    assert docker("ps", "--all", "--quiet", f"--filter=ancestor={foreign['hollow']}") == before


def test_an_absent_image_gets_one_line(docker_engine):
    assert "no image absent:1" in one_line_error(sagedock("check", "--image=absent:1"))
