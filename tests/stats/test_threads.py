import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from sfv_gym.stats.threads import one_thread


def threads():
    return {x["num_threads"] for x in threadpool_info() if x["user_api"] == "blas"}


def test_the_limit_holds_inside_and_is_lifted_even_after_an_error():
    @one_thread()
    def fail():
        with one_thread():
            pass
        raise KeyError(min(threads()))

    with threadpool_limits(2, user_api="blas"):
        before = threads()
        with pytest.raises(KeyError, match="1"):
            fail()
        assert threads() == before
