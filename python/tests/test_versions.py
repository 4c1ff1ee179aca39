import pytest

import jobset_barrier
from jobset_barrier import _torchrun, _versions


@pytest.mark.parametrize("installed", ["2.6.0", "2.6.0a0+df5bbc0.nv24.12", "2.13.0+cpu", "3.0"])
def test_a_release_that_is_new_enough_passes_however_it_is_spelt(installed):
    assert _versions.require("torch", installed, (2, 6), "it", "do without") is None


def test_an_old_torch_is_named_with_the_fix(monkeypatch):
    monkeypatch.setattr("torch.__version__", "2.5.1+cu124")
    with pytest.raises(
        jobset_barrier.ConfigurationError, match=r"torch 2\.6 or later, and 2\.5\.1\+cu124 is"
    ):
        _torchrun.plug_in()(None)


def test_an_old_jax_is_named_with_the_fix(monkeypatch):
    monkeypatch.setattr("jax.__version__", "0.4.35")
    with pytest.raises(jobset_barrier.ConfigurationError, match=r"JAX 0\.4\.36 or later.*upgrade it"):
        jobset_barrier.jax.initialize()
