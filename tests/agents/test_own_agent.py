import pytest
from helpers import POLE, results, train

import canter

NAME = "reinforce:Reinforce"


def test_an_agent_from_outside_gets_seeds_resuming_and_policy_files():
    whole = train(NAME, POLE, seeds=2, discount=0.97)
    assert min(whole.returns) > 200
    broken = train(NAME, POLE, discount=0.97, callback=lambda seed, step, *_: step > 50_000)
    assert results(canter.resume(broken.path, progress=False)) == results(whole)

    whole.policy().save("policy.safetensors")
    with pytest.raises(canter.UsageError, match="--agent"):
        canter.load_policy("policy.safetensors")
    policy = canter.load_policy("policy.safetensors", agent=NAME)
    assert canter.evaluate(policy, POLE).mean_return == whole.returns[0]
