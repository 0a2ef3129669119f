"""`voltsieve demo`."""

from pathlib import Path


def demo(folder: Path = Path("voltsieve-demo"), /, *, overwrite: bool = False) -> None:
    """Simulate a movie, denoise it, score it and write a report.

    Parameters
    ----------
    folder
        Where to write. The files take about 550 MB.
    overwrite
        Replace the files of an earlier demo.
    """
    from voltsieve.jobs.demo import FIGURE, REPORT, run_demo

    print(run_demo(folder, overwrite=overwrite, progress=True))
    print(f"\nOpen {folder / REPORT} in a browser, and {folder / FIGURE} to compare with the truth.")
