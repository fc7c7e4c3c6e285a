"""Flags in, results printed."""

import atexit
import gc
import io
import json
import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import cifarlab as cl
from cifarlab import flags
from cifarlab.data.ingest.options import take_data
from cifarlab.errors import CifarlabError, DivergedError, is_follower, say
from cifarlab.experiment import is_problem
from cifarlab.resolving import resolve

Options = dict[str, Any]
Result = tuple[dict[str, Any], str]  # For --json, and for people.
SUSPECTS_SHOWN = 20
TABLE_WRITERS = {".tex": "to_latex", ".md": "to_markdown", ".csv": "to_csv"}


def main(arguments: list[str] | None = None) -> int:
    atexit.register(gc.freeze)  # Or Python spends a second on its way out, collecting torch's objects.
    if isinstance(sys.stdout, io.TextIOWrapper):  # A class name may have letters that the console lacks.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        options = flags.parse(sys.argv[1:] if arguments is None else arguments)
        mode, as_json, quiet = options.pop("mode"), options.pop("json", False), options.pop("quiet", False)
        if mode != "train" and is_follower():
            raise CifarlabError(f"torchrun is for --mode train. Run --mode {mode} without it.")
        if mode in ("train", "search", "grid", "labels"):
            options["progress"] = not quiet
        # `module:Name` finds the user's files in the working folder, as it does under `python -m`.
        sys.path.append(str(Path.cwd()))
        with redirect_stdout(sys.stderr):  # Whatever the user's own code prints is not the result.
            summary, text = MODES[mode](options)
    except CifarlabError as error:
        print(f"cifarlab: {error}", file=sys.stderr)
        return 1 if isinstance(error, DivergedError) else 2
    except KeyboardInterrupt:
        print("\ncifarlab: interrupted. The same command goes on from the last save.", file=sys.stderr)
        return 130
    if not is_follower():
        sys.stdout.write(f"{json.dumps(summary) if as_json else text}\n")
    return 0


def _take_config(options: Options) -> str | None:
    configs = [*options.pop("files", ()), *([options.pop("config")] if "config" in options else [])]
    if len(configs) > 1 or flags.ALLOWED.keys() & configs:
        given = " ".join(configs)
        raise CifarlabError(f"Cannot train {given!r}. Give one YAML file, and the mode as --mode MODE.")
    return next(iter(configs), None)


def _train(options: Options) -> Result:
    tests_too = is_problem(config := _take_config(options))
    for name in () if tests_too else options.keys() & {"visual", "load", "save"}:
        raise CifarlabError(f"--{name} is for problem files only. To start from weights, use --init-from.")
    if not config:  # A bad value is reported before the seconds that importing torch takes.
        resolve({key: options[key] for key in ("recipe", *flags.SETTINGS) if key in options})
    run = cl.train(config=config, **options)
    if not isinstance(run, cl.Run):  # A group, of seeds or of folds.
        return run.summary(), str(run)
    if is_follower():
        return {}, ""
    summary, lines = run.summary(), [str(run)]
    if tests_too:
        report = run.test()
        summary |= {key: value for key, value in report.summary().items() if key in ("accuracy", "error")}
        lines.append(report.headline + (f"; test error {report.error:.2%}" if report.classes else ""))
    if not run.curves_file.exists():
        run.save_curves()
    lines += [f"History: {run.store.history_file}", f"Curves:  {run.curves_file}"]
    return summary | {"curves": str(run.curves_file)}, "\n".join(lines)


def _open(options: Options) -> Any:
    """The run that `options` name. Those that were used for it are taken out."""
    from cifarlab.models.importing import import_object
    from cifarlab.stored.store import RunStore

    name, root = options.pop("name", None), options.pop("root", None)
    if name and name.endswith(".rar") and not RunStore(root, Path(name).name).exists():
        name = Path(name).stem
    model = import_object("model", options.pop("model")) if "model" in options else None
    run = cl.open_run(name, root, device=options.pop("device", None), model=model)
    if name is None:
        say(f"Using the latest run, '{run.name}'.")
    return run


def _test(options: Options) -> Result:
    from cifarlab.formats.classic import find_checkpoint, score_classic

    root, how = options.get("root"), {key: options.get(key) for key in ("tta", "precision")}
    data = take_data({}, options)
    classic = find_checkpoint(options["name"], root) if "name" in options else None
    if classic is not None:
        report = score_classic(classic, data, root, options.get("device"), **how)
        picture = classic.with_name(f"{classic.stem}_confusion.png")
    else:
        run = _open(dict(options))
        report = run.test(data, **how)
        is_one = isinstance(run, cl.Run)
        picture = run.store.folder / "confusion.png" if is_one else run[0].store.folder / "ensemble.png"
    if corruption := report.examples.corruption:  # Such as "blur at severity 3". The clean picture stays.
        picture = picture.with_stem(f"{picture.stem} {corruption}".replace(" ", "-"))
    if not report.classes:
        return report.summary(), str(report)
    picture = report.save_confusion(options.get("out", picture))
    return report.summary() | {"confusion": str(picture)}, f"{report}\nConfusion matrix: {picture}"


def _predict(options: Options) -> Result:
    if "data" not in options:
        raise CifarlabError("--mode predict needs --data: an image, a folder or a file of images.")
    run, out = _open(options), options.pop("out", None)
    if out is None and (out := Path("predictions.csv")).exists():
        raise CifarlabError(f"{out} exists. Name the file to write with --out.")
    table = run.predict(options.pop("data"), out=out, **options)
    return {"name": run.name, "out": str(out), "images": len(table)}, f"{len(table):,} predictions: {out}"


def _labels(options: Options) -> Result:
    from cifarlab.analysis.predictions import claim_table, write_table

    out, root = options.pop("out", None), options.get("root")
    path = None if out is None else claim_table(out, "an earlier list that nobody has edited", root)
    table = cl.label_issues(options.pop("data", None), **options)
    if path is not None:
        write_table(table, path, root)
    text = table.head(SUSPECTS_SHOWN).to_string(index=False) + (
        f"\nAll {len(table):,} rows: {out}" if out else ""
    )
    return {"out": out, "labels": json.loads(table.to_json(orient="records"))}, text


def _export(options: Options) -> Result:
    run = _open(options)
    if not isinstance(run, cl.Run):
        run.export()  # It says why a group cannot be.
    default = run.store.folder / f"model.{'onnx' if options.get('format', 'onnx') == 'onnx' else 'pt2'}"
    path = run.export(options.pop("out", default), **options)
    return {"name": run.name, "out": str(path)}, f"Exported '{run.name}': {path}"


def _search(options: Options) -> Result:
    study = cl.search(**options)
    return study.summary(), str(study)


def _grid(options: Options) -> Result:
    from cifarlab.analysis.grid_table import claim_table
    from cifarlab.tuning.choices import from_text

    config, out = _take_config(options), options.pop("out", None)
    kind = Path(out or "").suffix.lower()
    if out is not None and kind not in (*TABLE_WRITERS, ".html"):
        raise CifarlabError(f"--out is {out}. Give a file that ends in {', '.join(TABLE_WRITERS)} or .html.")
    if kind in TABLE_WRITERS:
        claim_table(out, kind)
    options = from_text(options, ["baseline"])
    view = {key: options[key] for key in ("baseline", "split", "paired") if key in options}
    if config is None and options.keys() - view.keys() - {"root", "progress"} == {"name"}:
        grid = cl.open_grid(options["name"], options.get("root"))
    else:
        grid, view = cl.grid(config=config, **options), {}
    table = grid.compare(**view)
    if out is None:
        return table.summary(), str(table)
    if kind == ".html":
        grid.save_report(out, **view)
    else:
        getattr(table, TABLE_WRITERS[kind])(out)
    return table.summary() | {"out": out}, f"{table}\nWritten: {out}"


def _report(options: Options) -> Result:
    from cifarlab.api.compare import compare_held_out
    from cifarlab.api.names import kind_of

    names, out, split = _take_names(options), options.pop("out", "report.html"), options.pop("split", None)
    root, name = options.get("root"), names[0] if len(names) == 1 else None
    kind = "run" if not names else kind_of(name, root) if name else "group"
    for key in () if kind in ("run", "folds") else options.keys() & {"model", "device"}:
        raise CifarlabError(f"--{key} is for the report of one run, or of its folds.")
    if kind == "run":
        path = _open(options | {"name": name}).save_report(out, split=split)
    elif kind == "grid":
        path = cl.open_grid(Path(names[0]).name, root).save_report(out, split=split)
    elif kind == "search" and split not in (None, "validation"):
        raise CifarlabError("A search is reported on validation images. Report its winner, which is a run.")
    elif kind == "search":
        path = cl.open_study(Path(names[0]).name, root).save_report(out)
    elif kind == "folds" and split is None:
        path = _open(options | {"name": name}).save_report(out)
    else:
        path = compare_held_out(names, split, root).save_report(out)
    return {"out": str(path)}, f"Report: {path}"


def _take_names(options: Options) -> list[str]:
    return [*([options.pop("name")] if "name" in options else []), *options.pop("files", ())]


def _compare(options: Options) -> Result:
    names, out = _take_names(options), options.pop("out", None)
    comparison = cl.compare(names or None, **options)
    if out is None:
        return comparison.summary(), str(comparison)
    comparison.save(out)
    return comparison.summary() | {"out": out}, f"{comparison}\nCurves: {out}"


MODES = {
    "train": _train,
    "test": _test,
    "predict": _predict,
    "labels": _labels,
    "export": _export,
    "search": _search,
    "grid": _grid,
    "report": _report,
    "compare": _compare,
}
