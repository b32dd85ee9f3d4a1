import efa
import pytest


class Pair:
    """Two engines of this process, and each one's peer for the other."""

    def __init__(self):
        self.a, self.b = efa.Engine(), efa.Engine()
        self.to_b = self.a.connect(self.b.address)
        self.to_a = self.b.connect(self.a.address)

    def copy(self, source, target, is_read=False):
        ours = self.a.register(target if is_read else source)
        theirs = self.b.register(
            source if is_read else target, remote_read=is_read, remote_write=not is_read
        )
        with self.to_a.grant(theirs) as grant:
            start = self.to_b.read if is_read else self.to_b.write
            start(ours, grant.descriptor, efa.Layout.whole(ours.nbytes)).wait(60)
        ours.close()
        theirs.close()


@pytest.fixture
def pair():
    pair = Pair()
    yield pair
    pair.a.close()
    pair.b.close()
