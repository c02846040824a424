"""The `synth demo` command. The artists of each figure are checked against brute-force references."""

import re
from collections import Counter
from typing import NamedTuple

import numpy as np
import pytest
from click.testing import CliRunner
from PIL import Image
from scipy import ndimage, signal
from scipy.spatial.distance import cdist

import synth
from synth.commands import cli
from synth.learn import read_examples
from synth.learn.plots import style
from synth.runtime.assets import ASSETS_DIRECTORY


class DemoResult(NamedTuple):
    output: str
    panels: dict  # the axes of each plot, by the plot's name


def run_demo(*arguments, status=0):
    result = CliRunner().invoke(cli, ["demo", *map(str, arguments)], catch_exceptions=False)
    assert result.exit_code == status, result.output
    return " ".join(result.output.split())


def extract_percentages(pattern, output):
    """Return the percentage at each `%` of the regular expression `pattern` in `output`."""
    return [float(number) for number in re.search(pattern.replace("%", r"([\d.]+)%"), output).groups()]


def record_demo(name, tmp_path_factory, expected_plots):
    """Run a demo and return its figures' axes. Assert that it writes `expected_plots` and keeps an earlier plot."""
    directory, panels, save_figure = tmp_path_factory.mktemp(name), {}, style.save_figure
    (earlier := directory / f"{name}-{expected_plots[0]}.png").write_bytes(b"earlier")

    def record_figure(figure, path, **options):
        panels[path.stem.partition("-")[2]] = figure.axes
        return save_figure(figure, path, **options)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(style, "save_figure", record_figure)
        output = run_demo(name, "-o", directory)
    assert earlier.read_bytes() == b"earlier"
    paths = set(directory.iterdir()) - {earlier}
    assert {path.stem for path in paths} == {f"{name}_2-{plot}" for plot in expected_plots}
    for path in paths:
        with Image.open(path) as plot:
            assert np.asarray(plot.convert("L")).std() > 10
    return DemoResult(output, panels)


@pytest.fixture(scope="module")
def fruit_demo(tmp_path_factory):
    return record_demo("fruit", tmp_path_factory, ["vote", "regions", "voronoi", "scaling"])


@pytest.fixture(scope="module")
def digits_demo(tmp_path_factory):
    return record_demo("digits", tmp_path_factory, ["neighbors", "k", "confusion", "regions", "condensing"])


@pytest.fixture(scope="module")
def dimensions_demo(tmp_path_factory):
    return record_demo("dimensions", tmp_path_factory, ["irrelevant", "volume", "balls", "bound"])


@pytest.fixture(scope="module")
def texture_demo(tmp_path_factory):
    return record_demo("texture", tmp_path_factory, ["candidates", "windows", "grown"])


@pytest.fixture(scope="module")
def fill_demo(tmp_path_factory):
    return record_demo("fill", tmp_path_factory, ["candidates", "result"])


@pytest.fixture(scope="module")
def scene_demo(tmp_path_factory):
    return record_demo("scene", tmp_path_factory, ["nearest", "borrowed", "second-shot"])


@pytest.fixture(scope="module")
def digits():
    """The training rows and labels, and the test rows and labels."""
    dataset, _ = read_examples(ASSETS_DIRECTORY / "tables" / "digits.csv.gz", label="digit")
    return dataset.rows[:1198], dataset.labels[:1198], dataset.rows[1198:], dataset.labels[1198:]


def get_title(axes):
    return axes.get_title("left")


def get_image(axes):
    return np.asarray(axes.images[0].get_array()).astype(int)


def get_class_points(axes):
    """Return the scattered points of `axes`, their labels, and the RGB color of each label."""
    scatters = {scatter.get_label(): scatter for scatter in axes.collections if scatter.get_label()[0] != "_"}
    points = np.concatenate([np.asarray(scatter.get_offsets()) for scatter in scatters.values()])
    labels = np.repeat(list(scatters), [len(scatter.get_offsets()) for scatter in scatters.values()])
    return points, labels, {label: scatter.get_facecolor()[0, :3] for label, scatter in scatters.items()}


def predict_by_brute_force(points, labels, queries, k, metric="euclidean"):
    """Return the majority label of the `k` nearest points. `most_common` breaks ties by the nearer neighbor."""
    neighbors = cdist(queries, points, metric).argsort(axis=1, kind="stable")[:, :k]
    return np.array([Counter(row).most_common(1)[0][0] for row in labels[neighbors]])


def assert_regions_match_knn(axes, k, metric="euclidean", scale=(1, 1)):
    """Assert that the background has the hue of the class that k-NN predicts from the scattered points."""
    points, labels, colors = get_class_points(axes)
    image, (left, right, bottom, top) = np.asarray(axes.images[0].get_array()), axes.images[0].get_extent()
    assert axes.images[0].origin == "lower"
    grid = np.dstack(np.meshgrid(np.linspace(left, right, len(image)), np.linspace(bottom, top, len(image))))
    queries, pixels = grid[::11, ::11].reshape(-1, 2), image[::11, ::11].reshape(-1, 3)
    hue_distances = cdist(1 - pixels, 1 - np.array(list(colors.values())), "cosine")  # tinting scales 1 - color
    interior_mask = hue_distances.min(axis=1) < 1e-9  # the rest are boundary lines
    actual = np.array(list(colors))[hue_distances.argmin(axis=1)]
    expected = predict_by_brute_force(points * scale, labels, queries * scale, k, metric)
    assert interior_mask.mean() > 0.9
    assert np.mean((actual == expected)[interior_mask]) > 0.98  # rounded sizes have tied distances


def get_outlines(axes):
    """Return the (row, column, size) of each outlined window. An outline is two rectangles."""
    return [(round(box.get_y() + 0.5), round(box.get_x() + 0.5), box.get_width()) for box in axes.patches[::2]]


def find_checkerboard(image, square_size=1):
    """Return the mask of the pixels that have the gray level of the checkerboard at their position."""
    y, x = np.indices(image.shape[:2]) // square_size
    return (image == np.where((x + y) % 2, 255, 215)[..., None]).all(axis=2)


def assert_outlines_are_best_matches(panels, excluded_mask, min_distance_px):
    """Assert that each outlined window is shown with its error, and is the best one that is apart from the earlier."""
    image, template = get_image(panels[0]), get_image(panels[1])
    size = len(template)
    gaussian = np.exp(-8 * ((np.arange(size) - size // 2) / size) ** 2)
    weights = np.outer(gaussian, gaussian) * ~find_checkerboard(template)
    # The weighted sum of (image - template)^2 over each window, expanded into two correlations.
    kernel = np.dstack([weights / weights.sum() / 3] * 3)
    squared_errors = signal.correlate(image**2, kernel, "valid") - 2 * signal.correlate(
        image, kernel * template, "valid"
    )
    errors = np.sqrt(np.abs(squared_errors[..., 0] + (kernel * template**2).sum()))
    overlap_mask = ndimage.maximum_filter(excluded_mask, size)[size // 2 : -(size // 2), size // 2 : -(size // 2)]
    errors[overlap_mask] = np.inf
    assert len(panels) == 7
    for axes, (row, column, outline_size) in zip(panels[2:], get_outlines(panels[0]), strict=False):
        assert outline_size == size
        np.testing.assert_array_equal(get_image(axes), image[row : row + size, column : column + size])
        assert errors[row, column] == pytest.approx(errors.min(), abs=1e-3)
        assert float(get_title(axes).split()[-1]) == pytest.approx(errors.min(), abs=0.051)
        radius = min_distance_px - 1
        errors[max(row - radius, 0) : row + radius + 1, max(column - radius, 0) : column + radius + 1] = np.inf


def test_fruit_vote_links_the_query_to_its_nearest_neighbors(fruit_demo):
    points, labels, _ = get_class_points(fruit_demo.panels["vote"][0])
    axes = fruit_demo.panels["vote"][1]
    query = [float(size) for size in re.search(r"is ([\d.]+) cm wide and ([\d.]+) cm", fruit_demo.output).groups()]
    distances = cdist([query], points)[0]
    nearest = distances.argsort()[:5]
    assert sorted(line.get_xydata().tolist() for line in axes.lines) == sorted(
        [query, point] for point in points[nearest].tolist()
    )
    assert (*axes.patches[0].center, axes.patches[0].radius) == pytest.approx((*query, distances[nearest[-1]]))
    votes = Counter(labels[nearest]).most_common()
    assert get_title(axes).endswith(", ".join(f"{label} {count}" for label, count in votes))
    assert f"the prediction is {votes[0][0]}" in fruit_demo.output
    assert "synthetic" in fruit_demo.output


def test_fruit_regions_match_the_predictions(fruit_demo):
    for axes, k in zip(fruit_demo.panels["regions"], (1, 5, 15), strict=True):
        assert_regions_match_knn(axes, k)
        assert (
            get_title(axes) == f"k = {k}: {extract_percentages(f'% with k = {k}[,.]', fruit_demo.output)[0]:g}% right"
        )
    for axes, metric in zip(fruit_demo.panels["voronoi"], ("euclidean", "cityblock"), strict=True):
        assert_regions_match_knn(axes, 1, metric)


def test_fruit_demo_shows_the_effect_of_scaling(fruit_demo):
    scores = extract_percentages("from % right to %.*cannot matter: %", fruit_demo.output)
    assert scores[1] < min(scores[0], scores[2])
    panels = fruit_demo.panels["scaling"]
    scales = [(1, 1), (100, 1), 1 / get_class_points(panels[0])[0].std(axis=0)]
    for axes, score, scale in zip(panels, scores, scales, strict=True):
        assert get_title(axes).endswith(f"{score:g}% right")
        assert_regions_match_knn(axes, 1, scale=scale)


def test_fruit_on_the_real_table(tmp_path, shared_data):
    output = run_demo("fruit", "--data", shared_data / "fruit", "-o", tmp_path)
    assert "5 mandarins" in output and "synthetic" not in output


def test_bundled_fruit_has_the_real_statistics_but_not_its_rows(shared_data):
    real, _ = read_examples(next((shared_data / "fruit").iterdir()), label="fruit_name", features=["width", "height"])
    synthetic, _ = read_examples(ASSETS_DIRECTORY / "tables" / "fruit.csv")
    for label in set(real.labels):
        actual, expected = synthetic.rows[synthetic.labels == label], real.rows[real.labels == label]
        assert actual.mean(axis=0) == pytest.approx(expected.mean(axis=0), abs=0.05)
        assert np.cov(actual.T) == pytest.approx(np.cov(expected.T), abs=0.05)
        assert sorted(actual.tolist()) != sorted(expected.tolist())


def test_digit_neighbors_are_the_nearest_training_images(digits_demo, digits):
    train_rows, train_labels, test_rows, test_labels = digits
    for axes, is_correct in zip(digits_demo.panels["neighbors"], (True, False), strict=True):
        images = np.array([image.get_array().ravel() for image in axes.images]).reshape(5, 8, 64)
        captions = np.reshape([text.get_text() for text in axes.texts], (5, 8))
        for (query, *neighbors), (true_label, *labels) in zip(images, captions, strict=True):
            nearest = cdist([query], train_rows)[0].argsort(kind="stable")[:7]
            np.testing.assert_array_equal(neighbors, train_rows[nearest])
            assert labels == train_labels[nearest].tolist()
            assert true_label == test_labels[cdist([query], test_rows).argmin()]
            assert (labels[0] == true_label) == is_correct


def test_digit_error_curves_match_the_predictions_and_the_text(digits_demo, digits):
    train_rows, train_labels, test_rows, test_labels = digits
    test_curve, train_curve = (dict(line.get_xydata()) for line in digits_demo.panels["k"][0].lines)
    for k in (1, 7, 21):
        assert test_curve[k] == np.mean(predict_by_brute_force(train_rows, train_labels, test_rows, k) != test_labels)
    assert train_curve[1] == 0 < train_curve[21]
    best_k = min(test_curve, key=test_curve.get)
    assert f"lowest at k = {best_k:g} ({test_curve[best_k]:.2%}) and is {test_curve[21]:.2%} at" in digits_demo.output


def test_digit_confusion_matrix_counts_the_predictions(digits_demo, digits):
    train_rows, train_labels, test_rows, test_labels = digits
    predictions = predict_by_brute_force(train_rows, train_labels, test_rows, 1)
    cells = [(*text.get_position(), text.get_text()) for text in digits_demo.panels["confusion"][0].texts]
    counts = {(str(int(y)), str(int(x))): int(count) for x, y, count in cells}
    assert counts == Counter(zip(test_labels, predictions, strict=True))


def test_digit_regions_match_the_predictions(digits_demo):
    for axes, k in zip(digits_demo.panels["regions"], (1, 21), strict=True):
        assert_regions_match_knn(axes, k)


def test_digits_demo_shows_condensing(digits_demo):
    kept_percent, before, after = extract_percentages(
        r"1,198 \(%\), and the test error goes from % to %", digits_demo.output
    )
    assert kept_percent < 20 and before < 5 and after < 10
    points, labels, _ = get_class_points(digits_demo.panels["regions"][0])
    axes = digits_demo.panels["condensing"][0]
    prototypes, prototype_labels, _ = get_class_points(axes)
    assert f"{len(prototypes)} of {len(points)} kept" in get_title(axes)
    np.testing.assert_array_equal(predict_by_brute_force(prototypes, prototype_labels, points, 1), labels)
    assert_regions_match_knn(axes, 1)


def test_feature_selection_curves_match_the_text(dimensions_demo):
    clean, noisy, selected = extract_percentages("right % of the time.*of them, %.*back to %", dimensions_demo.output)
    assert noisy + 20 < min(clean, selected)
    axes = dimensions_demo.panels["irrelevant"][1]
    all_features, best_two = (100 * line.get_ydata() for line in axes.lines[:2])
    assert [all_features[0], all_features[-1], best_two[-1]] == pytest.approx([clean, noisy, selected], abs=0.51)
    colors = {text.get_text(): text.get_color() for text in axes.texts}
    assert [colors["all\nfeatures"], colors["best two\nselected"]] == [line.get_color() for line in axes.lines[:2]]


def test_cover_hart_curves_match_the_text_and_the_bound(dimensions_demo):
    bayes_error, one_nn_error, k_nn_error = extract_percentages(
        "rule is wrong %.*it is at %.*reaches %", dimensions_demo.output
    )
    assert bayes_error <= k_nn_error < one_nn_error < 2 * bayes_error
    line_ends = [100 * line.get_ydata()[-1] for line in dimensions_demo.panels["bound"][1].lines]
    assert line_ends == pytest.approx([one_nn_error, k_nn_error, bayes_error, 2 * bayes_error], abs=0.051)


def test_volume_plots_follow_their_formulas(dimensions_demo):
    shell_axes, cube_axes = dimensions_demo.panels["volume"]
    for line, text in zip(shell_axes.lines, shell_axes.texts, strict=True):
        thickness = extract_percentages("e = %", text.get_text())[0] / 100
        assert line.get_ydata() == pytest.approx(1 - (1 - thickness) ** line.get_xdata())
    assert [bar.get_height() for bar in cube_axes.patches[:3]] == pytest.approx([1, np.pi / 4, np.pi / 6])
    assert [cube_axes.texts[index].get_text() for index in (0, 1, 9)] == ["100%", "79%", "0.25%"]


def test_unit_balls_have_norm_one(dimensions_demo):
    for axes, power in zip(dimensions_demo.panels["balls"], (0.5, 1, 2, 4, np.inf), strict=True):
        assert np.linalg.norm(axes.patches[0].get_xy(), power, axis=1) == pytest.approx(1, abs=1e-5)


def test_texture_candidates_are_the_best_matches(texture_demo):
    panels = texture_demo.panels["candidates"]
    image, template = get_image(panels[0]), get_image(panels[1])
    offset = next(
        offset for offset in range(81) if (image[offset : offset + 7, offset : offset + 15] == template[:7]).all()
    )
    query_center_mask = np.zeros(image.shape[:2], bool)
    query_center_mask[offset + 7, offset + 7] = True
    assert_outlines_are_best_matches(panels, query_center_mask, min_distance_px=7)
    assert all(get_outlines(axes) == [(7, 7, 1)] for axes in panels[1:])


def test_grown_textures_have_the_example_colors_and_the_captioned_window(texture_demo):
    example_axes, *panels = texture_demo.panels["windows"]
    example_colors = set(map(tuple, get_image(example_axes).reshape(-1, 3).tolist()))
    for axes, window in zip(panels, (3, 7, 15, 31), strict=True):
        assert f"Window {window}" in get_title(axes) and get_outlines(axes)[0][2] == window
        assert set(map(tuple, get_image(axes).reshape(-1, 3).tolist())) <= example_colors
    before, after = map(get_image, texture_demo.panels["grown"])
    assert after.size == 6 * before.size
    assert (after.mean(), after.std()) == pytest.approx((before.mean(), before.std()), rel=0.1)


def test_fill_candidates_are_the_best_matches_outside_the_hole(fill_demo):
    panels = fill_demo.panels["candidates"]
    image, template = get_image(panels[0]), get_image(panels[1])
    hole_mask = find_checkerboard(image, 4)
    row, column, size = get_outlines(panels[0])[-1]
    query_bbox = np.s_[row : row + size, column : column + size]
    known_mask = ~hole_mask[query_bbox]
    assert 0.5 < known_mask.mean() < 0.75
    np.testing.assert_array_equal(template[known_mask], image[query_bbox][known_mask])
    assert_outlines_are_best_matches(panels, hole_mask, min_distance_px=size)


def test_fill_changes_only_the_hole_and_has_more_texture_than_interpolation(fill_demo):
    before, masked, smooth, after = map(get_image, fill_demo.panels["result"])
    hole_mask = (masked != before).any(axis=2)
    for result in (smooth, after):
        np.testing.assert_array_equal(result[~hole_mask], before[~hole_mask])
        assert np.abs(result - before)[hole_mask].mean() > 10
    smooth_energy, after_energy = (np.abs(np.diff(result, axis=0))[hole_mask[1:]].mean() for result in (smooth, after))
    assert after_energy > 3 * smooth_energy


def test_nearest_scenes_are_in_the_order_of_the_library_search(scene_demo, tmp_path):
    query_axes, *panels = scene_demo.panels["nearest"]
    query = get_image(query_axes)
    hole_mask = ndimage.binary_opening(find_checkerboard(query, 8))
    library = synth.Library.build(ASSETS_DIRECTORY / "landscapes", tmp_path)
    own_photo, *matches = library.search(query.astype(np.uint8), hole_mask, count=6)
    assert own_photo.path.name == "ridge.jpg"
    for axes, match in zip(panels, matches, strict=True):
        assert get_title(axes).startswith(match.path.name)
        assert float(get_title(axes).split()[-1]) == pytest.approx(match.distance, rel=0.05)
        with Image.open(match.path) as photo:
            expected = photo.convert("RGB").resize(get_image(axes).shape[1::-1])
        assert np.abs(get_image(axes) - expected).mean() < 5


def test_scene_transfer_pastes_the_source_and_blending_reduces_the_seam(scene_demo):
    query = get_image(scene_demo.panels["nearest"][0])
    aligned, pasted, seam, blended = map(get_image, scene_demo.panels["borrowed"][:4])
    hole_mask, checkerboard_mask = (pasted != query).any(axis=2), find_checkerboard(query, 8)
    assert checkerboard_mask[hole_mask].all() and hole_mask[checkerboard_mask].mean() > 0.95
    np.testing.assert_array_equal(pasted[hole_mask], aligned[hole_mask])
    aligned_gradient, pasted_gradient, blended_gradient = (
        np.diff(image, axis=0) for image in (aligned, pasted, blended)
    )
    interior_mask, boundary_mask = hole_mask[1:] & hole_mask[:-1], hole_mask[1:] != hole_mask[:-1]
    # Poisson blending changes the colors of the source, but keeps its gradients.
    assert np.corrcoef(blended_gradient[interior_mask].ravel(), aligned_gradient[interior_mask].ravel())[0, 1] > 0.8
    assert np.abs(blended_gradient[boundary_mask]).mean() < np.abs(pasted_gradient[boundary_mask]).mean()
    seam_mask = (seam != blended).any(axis=2)
    assert 0 < seam_mask.mean() < 0.05 and len(np.unique(seam[seam_mask], axis=0)) == 1


def test_second_shot_replaces_the_object_with_the_registered_background(scene_demo):
    before, _, pasted, after = map(get_image, scene_demo.panels["second-shot"])
    hole_mask = (pasted != before).any(axis=2)
    correlations = np.corrcoef([image[hole_mask].ravel() for image in (after, pasted, before)])[0]
    assert correlations[1] > 0.9 and correlations[2] < 0.7


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--data", ASSETS_DIRECTORY], "requires the NAME"),
        (["dimensions", "--data", ASSETS_DIRECTORY], "generates its data"),
        (["digits", "--data", ASSETS_DIRECTORY], "neither USPS"),
        (["fruit", "--data", ASSETS_DIRECTORY / "tables" / "digits.csv.gz"], "no column 'width'"),
        (["fill", "--data", ASSETS_DIRECTORY / "textures" / "bricks.png"], "bricks_mask.png"),
    ],
)
def test_invalid_data_is_rejected(tmp_path, arguments, message):
    assert message in run_demo(*arguments, "-o", tmp_path, status=1)
    assert not any(tmp_path.iterdir())


def test_digits_on_usps(tmp_path, shared_data):
    assert "113 of 2,007 wrong" in run_demo("digits", "--data", shared_data / "digits" / "zip.train.gz", "-o", tmp_path)
