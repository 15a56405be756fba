import pytest

from tests.projects import REPOSITORY, Project


@pytest.mark.slow
def test_a_change_in_the_last_bits_is_noticed(project):
    source = project.with_code().root / "stagework/music/melody/learner.py"
    source.write_text(
        source.read_text().replace('/ batch["weight"]', '/ batch["weight"] * 1.000001')
    )
    command = f"python -m benchmarks.same_losses {project.root} --only 'text bag' 'melody basic'"
    text, melody = Project(REPOSITORY).shell(command, fails=True).splitlines()
    assert "12 losses, the weights and the metrics are equal" in text
    assert "loss 1 differs" in melody
