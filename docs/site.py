"""A hook for MkDocs, by which a link that leaves docs/ works on the site as it does in the repository.

Every file is known to MkDocs by its path from the top of the repository, so MkDocs resolves and checks such
links like any other. The manual's own pages are still published at the top of the site.
"""

from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files

ROOT = Path(__file__).parents[1]
OTHER_PAGES = ("benchmarks/README.md", "CHANGELOG.md")
EXAMPLES = ("config/*.*", "systemd/*.*")


def _from_the_top(path: str, config: MkDocsConfig, published_as: str | None = None) -> File:
    return File(path, str(ROOT), config.site_dir, config.use_directory_urls, dest_uri=published_as)


def on_files(files: Files, config: MkDocsConfig) -> Files:
    for file in list(files):
        if file.src_dir != config.docs_dir:
            continue  # It is the theme's.
        files.remove(file)
        if not file.src_uri.endswith((".py", ".pyc")):
            files.append(_from_the_top(f"docs/{file.src_uri}", config, file.dest_uri))
    for page in OTHER_PAGES:
        files.append(_from_the_top(page, config))
    for pattern in EXAMPLES:
        for example in ROOT.glob(pattern):
            path = example.relative_to(ROOT).as_posix()
            # As text, so that a browser shows it.
            files.append(_from_the_top(path, config, f"{path}.txt"))
    return files
