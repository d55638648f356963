import pytest
from helpers import POLE, results, train

import canter

NAME = "pqn:PQN"


@pytest.mark.slow
def test_an_agent_from_outside_gets_seeds_resuming_and_policy_files():
    whole = train(NAME, POLE, seeds=2)
    assert min(whole.returns) > 200
    broken = train(NAME, POLE, callback=lambda seed, step, *_: step > 50_000)
    assert results(canter.resume(broken.path, progress=False)) == results(whole)

    whole.policy().save("policy.safetensors")
    with pytest.raises(canter.UsageError, match="--agent"):
        canter.load_policy("policy.safetensors")
    policy = canter.load_policy("policy.safetensors", agent=NAME)
    assert canter.evaluate(policy, POLE).mean_return == whole.returns[0]


@pytest.mark.slow
def test_it_also_gets_sweeps_reports_fine_tuning_and_export():
    content = {"algorithm": NAME, "env": POLE, "steps": 20_000, "search": {"trials": 3}}
    [best] = canter.sweep(content, out="sweep", progress=False).best.values()
    assert 'alt="Errors of Q"' in canter.report("sweep").html()
    run = canter.load_run(f"sweep/{best.name}")
    again = train(NAME, POLE, init=run, steps=1, learning_rate=1e-20)
    before, after = (x.inspect([0, 0, 0, 0])["q_values"] for x in (run, again))
    assert after == pytest.approx(before, 0.05)
    assert canter.export(run, "a.onnx").checked
