"""A program written against a release keeps working in every later one."""

from public_names import also_kept, kept, promises, recorded, signature


def test_no_promise_is_broken():
    assert sorted(recorded() - kept()) == []


def test_every_new_promise_is_recorded():
    assert sorted(promises() - recorded()) == [], "run: python tests/public_names.py"


def test_which_changes_count_as_breaks():
    def keeps(new):
        return set(signature("f", lambda a, b=1, *, c=2: 0)) <= {
            *signature("f", new),
            *also_kept("f", new),
        }

    assert keeps(lambda a, b=1, e=0, *, d=3, c=2: 0)
    assert keeps(lambda a=0, b=1, *, c=2: 0)
    assert not keeps(lambda x=0, b=1, *, c=2: 0)
    assert not keeps(lambda x, b=1, *, c=2: 0)
    assert not keeps(lambda a, e=0, b=1, *, c=2: 0)
    assert not keeps(lambda a, b=1, *, c=3: 0)
    assert not keeps(lambda a, b=1, *, c=2, d: 0)
