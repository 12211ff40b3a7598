"""Fits and predictions on a GPU, or on its stand-in."""

import pickle
import sys
import warnings

import numpy as np
import pytest
import rational
import scipy.sparse
import statsmodels.api as sm
from numpy.testing import assert_allclose
from support import PENGUINS, column, conditioned, in_batches, run

import lineal
from lineal._gpu import staging
from lineal._rows import gpu_rows

ROWS = 12_000
RNG = np.random.default_rng(0)
X = RNG.normal(size=(ROWS, 4)) * [1, 1e3, 1e-2, 5] + [100, 0, 0, 1e4]
Y = X / X.std(axis=0) @ [1, -2, 3, 0.5] + RNG.normal(size=ROWS) * (1 + abs(X[:, 0] - 100))
W, IDS = RNG.uniform(0.5, 2, ROWS), RNG.integers(30, size=ROWS)
SPARSE = scipy.sparse.csr_array(X * (RNG.random(X.shape) < 0.3))


@pytest.fixture(autouse=True)
def short_runs(monkeypatch):
    monkeypatch.setattr(staging, "HOST_VALUES", 30_000)
    monkeypatch.setattr(staging, "GPU_VALUES", 30_000)


def estimates(model):
    return [model.intercept, *model.coef]


def codes(model):
    return set(model.diagnoses["code"])


def oracle(X=X, y=Y, weights=1.0, **options):
    return sm.WLS(y, sm.add_constant(X), weights, missing="drop").fit(**options)


@pytest.mark.parametrize("se", ["classical", "hc1", "hc3"])
@pytest.mark.parametrize("storage", ["dense", "sparse", "float32", "some columns"])
def test_arrays_are_fitted_where_they_lie(storage, se, gpu, path):
    data = {"sparse": SPARSE, "float32": X.astype("f4")}.get(storage, X)
    features = [0, 2] if storage == "some columns" else None
    model = lineal.fit(gpu.put(data), gpu.put(Y), weights=gpu.put(W), se=se, features=features)
    dense = SPARSE.toarray() if storage == "sparse" else data.astype(float)
    dense = dense[:, features or slice(None)]
    expected = oracle(dense, Y, W, cov_type="nonrobust" if se == "classical" else se.upper())
    assert_allclose(estimates(model), expected.params, 1e-8)
    assert_allclose(column(model, "stderr"), expected.bse, 1e-8)
    assert gpu.launches and not codes(model) and model.digits >= 10


@pytest.mark.parametrize(
    "options",
    [{}, {"se": "hc2"}, {"solver": "cg"}, {"ridge": "cv"}, {"ridge": [0.1, 1], "solver": "cg"}],
    ids=str,
)
def test_only_a_sample_comes_to_the_host(options, gpu):
    tall, y = np.tile(X, (10, 1)), np.tile(Y, 10)
    model = lineal.fit(gpu.put(tall), gpu.put(y), **options)
    model.predict(gpu.put(tall))
    assert gpu.copied < tall.nbytes / 10 and "cpu_fit" not in codes(model)


@pytest.mark.parametrize("kappa", [1e2, 1e5, 1e9])
@pytest.mark.parametrize("is_on_gpu", [False, True])
def test_the_ladder_climbs_as_on_the_cpu(kappa, is_on_gpu, gpu, path):
    rng = np.random.default_rng(1)
    data = conditioned(rng, 400, 6, kappa) + 3
    y = data @ rng.normal(size=6) + rng.normal(size=400) / kappa
    model = lineal.fit(*map(gpu.put if is_on_gpu else np.asarray, (data, y)), device="cuda")
    assert rational.slope_digits(model.coef, rational.solve(data, y)) >= model.digits >= 10
    on_cpu = lineal.fit(data, y)
    assert abs(model.digits - on_cpu.digits) < 1 and codes(model) == codes(on_cpu)


def test_the_rank_rule(gpu, path):
    data = np.column_stack([X, np.full(ROWS, 0.1), X[:, 0] + 273.15, np.zeros(ROWS)])
    model = lineal.fit(gpu.put(data), gpu.put(Y))
    assert_allclose(estimates(model), [*oracle().params, 0, 0, 0], 1e-8)
    assert codes(model) == {"aliased"}
    assert_allclose(model.predict(gpu.put(data)).get(), oracle().fittedvalues, 1e-8)


def test_a_value_that_the_sample_misses(gpu, path):
    data = X[:1500].copy()
    data[701, 1] = 1e160
    model = lineal.fit(gpu.put(data), gpu.put(Y[:1500]))
    assert rational.slope_digits(model.coef, rational.solve(data, Y[:1500])) >= 10


@pytest.mark.parametrize("options", [{}, {"solver": "cg"}, {"se": "hc1"}], ids=str)
@pytest.mark.parametrize("store", [np.asarray, scipy.sparse.csr_array])
def test_missing_values_and_weights_of_zero(store, options, gpu, path):
    data, y, weights = X - X.mean(axis=0), Y.copy(), W.copy()
    data[[5, 11_000], 1], y[7], weights[[9, 10]] = np.nan, np.nan, 0
    model = lineal.fit(gpu.put(store(data)), gpu.put(y), weights=gpu.put(weights), **options)
    kept = weights > 0
    assert_allclose(estimates(model), oracle(data[kept], y[kept], W[kept]).params, 1e-7)
    on_cpu = lineal.fit(store(data), y, weights=weights, **options)
    assert model.to_dict()["warnings"] == on_cpu.to_dict()["warnings"]
    assert model.stats.n == ROWS - 5


@pytest.mark.parametrize("options", [{}, {"solver": "cg"}, {"solver": "sgd"}], ids=str)
def test_bad_cells_are_named_by_their_row(options, gpu):
    data, weights = X.copy(), W.copy()
    data[11_000, 2], weights[9000] = np.inf, -1
    with pytest.raises(lineal.InputError, match=r'row 11,000: "x2" is infinite'):
        lineal.fit(gpu.put(data), gpu.put(Y), **options)
    with pytest.raises(lineal.InputError, match=r"row 9,000: .* negative weight"):
        lineal.fit(gpu.put(X), gpu.put(Y), weights=gpu.put(weights), **options)
    with pytest.raises(lineal.InputError, match="The lengths differ"):
        lineal.fit(gpu.put(X), gpu.put(Y[1:]), **options)
    with pytest.raises(lineal.InputError, match="real numbers, but it is complex128"):
        lineal.fit(gpu.put(X + 0j), gpu.put(Y), **options)
    with pytest.raises(lineal.InputError, match="no rows"):
        lineal.fit(gpu.put(X[:0]), gpu.put(Y[:0]), **options)


@pytest.mark.parametrize("solver", ["exact", "cg"])
def test_vectors_may_lie_elsewhere_than_the_matrix(solver, gpu):
    for data, y, weights in [(gpu.put(X), Y, list(W)), (X, gpu.put(Y), gpu.put(W))]:
        model = lineal.fit(data, y, weights=weights, solver=solver)
        assert_allclose(estimates(model), oracle(weights=W).params, 1e-7)


@pytest.mark.parametrize("solver", ["exact", "cg"])
def test_several_targets(solver, gpu):
    targets = np.column_stack([Y, W])
    models = lineal.fit(gpu.put(X), gpu.put(targets), solver=solver)
    expected = np.column_stack([oracle(y=y).fittedvalues for y in targets.T])
    assert_allclose(models.predict(gpu.put(X)).get(), expected, 1e-7)
    assert not len(models.diagnoses)


@pytest.mark.parametrize("is_kept", [False, True])
@pytest.mark.parametrize("data", [X, np.asfortranarray(X), SPARSE], ids=["rows", "columns", "csr"])
@pytest.mark.parametrize("solver", ["exact", "cg"])
def test_host_arrays_are_streamed(solver, data, is_kept, gpu, monkeypatch):
    monkeypatch.setattr(gpu_rows, "_KEPT_SHARE", float(is_kept))
    model = lineal.fit(data, Y, weights=W, solver=solver, device="cuda")
    dense = data.toarray() if data is SPARSE else X
    assert_allclose(estimates(model), oracle(dense, Y, W).params, 1e-7)
    assert gpu.launches > 1 and not codes(model)


@pytest.mark.parametrize("options", [{"lasso": "cv"}, {"ridge": [0.01, 3], "solver": "cg"}])
def test_folds_are_those_of_the_cpu(options, gpu):
    on_cpu = lineal.fit(X, Y, weights=W, **options)
    for data in (gpu.put(X), X):
        model = lineal.fit(data, Y, weights=W, device="cuda", **options)
        assert_allclose([row["mse"] for row in model.cv], [row["mse"] for row in on_cpu.cv], 1e-6)
        assert codes(model) == codes(on_cpu)


def test_more_terms_than_rows(gpu):
    data, y = RNG.normal(size=(30, 2100)), RNG.normal(size=30)
    model, centred = lineal.fit(gpu.put(data), gpu.put(y), ridge=0.5), data - data.mean(axis=0)
    dual = np.linalg.solve(centred @ centred.T + 15 * np.eye(30), y - y.mean())
    assert_allclose(model.coef, centred.T @ dual, atol=1e-9)
    assert "cpu_fit" not in codes(model)


def test_batches_that_share_a_buffer(gpu):
    def refilled():
        buffer = gpu.put(X[:500].copy())
        for data, y in in_batches(X, Y, [500]):
            buffer[:] = gpu.put(data)
            yield buffer, gpu.put(y)

    model = lineal.fit(refilled())
    assert_allclose(estimates(model), oracle().params, 1e-9)
    assert not codes(model)
    with pytest.raises(lineal.InputError, match="Batch 1 is not stored like the first"):
        lineal.fit([(gpu.put(X), Y), (X, Y)])


def test_what_reads_the_summary(gpu, tmp_path):
    first, later = (tuple(gpu.put(a[rows]) for a in (X, Y)) for rows in np.s_[:5000, 5000:])
    model = lineal.fit(*first)
    model.save(tmp_path / "model.json")
    for whole in (
        lineal.load(tmp_path / "model.json").update(*later),
        pickle.loads(pickle.dumps(model)).update(X[5000:], Y[5000:], device="cuda"),
        lineal.merge([model, lineal.fit(*later)]),
    ):
        assert_allclose(column(whole, "stderr"), oracle().bse, 1e-8)
        assert_allclose(estimates(whole.refit(drop="x3")), oracle(X[:, :3]).params, 1e-8)
        assert not codes(whole)
    data = gpu.put(X), gpu.put(Y)
    robust = whole.with_se(*data, se="hc0")
    assert_allclose(column(robust, "stderr"), oracle(cov_type="HC0").bse, 1e-8)
    assert whole.score(*data)["r2"] == pytest.approx(oracle().rsquared)
    low, _ = whole.predict_interval(data[0], kind="confidence")
    assert_allclose(low, oracle().get_prediction().conf_int()[:, 0], 1e-7)


@pytest.mark.parametrize(
    "options",
    [
        {"cluster": IDS},
        {"absorb": IDS},
        {"se": "hac", "time": np.arange(ROWS)},
        {"solver": "sgd"},
        {"missing": "impute"},
        {"na": -999},
        {"ridge": "cv", "cv_order": W},
        {"by": IDS % 2},
    ],
    ids=lambda options: next(iter(options)),
)
def test_work_that_the_cpu_does_is_announced(options, gpu):
    function = lineal.fit_by if "by" in options else lineal.fit
    placed = {k: gpu.put(v) if isinstance(v, np.ndarray) else v for k, v in options.items()}
    with pytest.warns(lineal.LinealWarning.of("cpu_fit"), match='use device="cpu"'):
        model = function(gpu.put(X), gpu.put(Y), **placed)
    expected = function(X, Y, **options).tidy()
    for name in ("estimate", "stderr"):
        found = np.array(model.tidy()[name], float)
        assert_allclose(found, np.array(expected[name], float), 1e-7)
    with warnings.catch_warnings():
        warnings.simplefilter("error", lineal.LinealWarning.of("cpu_fit"))
        function(gpu.put(X), gpu.put(Y), **placed, device="cpu")


def test_a_dict_of_columns_and_a_formula(gpu):
    columns = {"x": X[:, 0], "g": IDS % 3, "y": Y}
    model = lineal.fit({k: gpu.put(v) for k, v in columns.items()}, formula="y ~ log(x) + C(g)")
    dummies = np.column_stack([np.log(X[:, 0]), IDS % 3 == 1, IDS % 3 == 2])
    assert_allclose(estimates(model), oracle(dummies).params, 1e-7)
    assert codes(model) == {"cpu_fit"} and gpu.launches


def test_predictions_for_odd_rows(gpu):
    model, data = lineal.fit(X, Y), X.copy()
    data[11_000, 0] = np.nan
    with pytest.warns(lineal.LinealWarning, match="1 row with missing values") as said:
        predicted = model.predict(gpu.put(data)).get()
    assert_allclose(predicted, oracle().predict(sm.add_constant(data)), 1e-8)
    assert said[0].filename == __file__ and gpu.copied < 1000
    assert_allclose(model.predict(gpu.put(X[0])).get(), predicted[:1])
    assert model.predict(gpu.put(X[:0])).shape == (0,)
    data[11_500, 1] = np.inf
    with pytest.raises(lineal.InputError, match="row 11,500"):
        model.predict(gpu.put(data))
    with pytest.raises(lineal.InputError, match="X has 3 columns"):
        model.predict(gpu.put(X[:, :3]))


def test_a_missing_gpu_is_an_error(gpu):
    with pytest.raises(lineal.LinealError, match="There is no GPU cuda:99"):
        lineal.fit(X, Y, device="cuda:99")
    with pytest.raises(lineal.InputError, match="lies on cuda:0, but device is cuda:1"):
        lineal.fit(gpu.put(X), Y, device="cuda:1")
    with pytest.raises(lineal.InputError, match="device must be cpu, cuda or"):
        lineal.fit(X, Y, device="gpu")


def test_missing_cupy_is_an_error(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    with pytest.raises(lineal.LinealError, match=r"needs CuPy.*\[gpu\]"):
        lineal.fit(X, Y, device="cuda")


def test_the_shell_never_falls_back_on_the_cpu(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    result = run("fit", PENGUINS, "-y", "body_mass_g", "--device", "cuda")
    assert result.returncode and not result.stdout
    assert "needs CuPy" in result.stderr or "use --device cpu" in result.stderr


def test_the_shell(real_gpu):
    command = "fit", PENGUINS, "-y", "body_mass_g", "--se", "hc1"
    assert run(*command, "--device", "cuda").stdout == run(*command).stdout != ""


def test_too_little_memory_is_an_error(real_gpu):
    import cupy

    data, pool = real_gpu.put(RNG.normal(size=(3000, 900))), cupy.get_default_memory_pool()
    pool.free_all_blocks()
    pool.set_limit(pool.total_bytes() + 2**20)
    try:
        with pytest.raises(lineal.LinealError, match="too little free memory"):
            lineal.fit(data, Y[:3000])
    finally:
        pool.set_limit(0)


def test_torch(real_gpu):
    torch = pytest.importorskip("torch")
    data, y = torch.tensor(X, device="cuda", requires_grad=True), torch.tensor(Y, device="cuda")
    model = lineal.fit(data, y, device=data.device)
    assert_allclose((predicted := model.predict(data)).cpu(), oracle().fittedvalues, 1e-8)
    assert predicted.is_cuda and real_gpu.copied < X.nbytes / 10
    loader = ([data[at : at + 999], y[at : at + 999]] for at in range(0, ROWS, 999))
    assert_allclose(estimates(lineal.fit(loader)), oracle().params, 1e-8)
    for short in (data[:, :3].half(), data[:, :3].bfloat16()):
        expected = oracle(short.detach().double().cpu().numpy())
        assert_allclose(estimates(lineal.fit(short, y)), expected.params, 1e-8)
    sparse = torch.tensor(SPARSE.toarray(), device="cuda").to_sparse()
    expected = oracle(SPARSE.toarray())
    assert_allclose(estimates(lineal.fit(sparse, y, solver="cg")), expected.params, 1e-7)


def test_jax(real_gpu, monkeypatch):
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    jax = pytest.importorskip("jax")
    data, y = jax.numpy.asarray(X, "f4"), jax.numpy.asarray(Y, "f4")
    model, expected = lineal.fit(data, y), oracle(np.array(data, float), np.array(y, float))
    assert_allclose(estimates(model), expected.params, 1e-8)
    predicted = model.predict(data)
    assert isinstance(predicted, jax.Array) and real_gpu.launches
    assert_allclose(predicted, expected.fittedvalues, 1e-6)
    assert predicted.devices() == data.devices()
