from skillgate_jax.progress import Progress


def test_users_text_stays_text(capsys):
    text, progress = "\x1b[2J[/b]:smile:", Progress()
    progress.say(text)
    with progress.stage("Training", 1) as advance:
        advance(note=text)
    assert capsys.readouterr().err.count("␛[2J[/b]:smile:") == 2
