"""Packs what a game on one map needs beyond pak0.pk3 into one small archive.

The archive's name must sort after pak0.pk3, so that its lists of maps and bots are the ones used.

Usage: pack_data.py DATA_FOLDER MAP CLIENT OUTPUT
"""

import re
import sys
from pathlib import Path
from zipfile import ZIP_DEFLATED, ZipFile

ASSET = re.compile(rb"(?:env|gfx|menu|models|sound|textures)/[\w/-]+")
FORMATS = (".aas", ".bsp", ".jpg", ".md3", ".png", ".tga", ".wav")
MENU_BACKGROUNDS = ("menuback_blueish", "menubacknologo_blueish")


def stem(path):
    """The engine ignores letter case, and tries each image format in turn."""
    return path.lower().rsplit(".", 1)[0]


def assets_named_in(data):
    return {name.decode().lower() for name in ASSET.findall(data)}


def shaders_in(archive):
    """Yields the name and text of each shader, which is a name and then a block in braces."""
    for path in archive.namelist():
        if path.endswith(".shader"):
            text = re.sub(rb"//.*", b"", archive.read(path))
            for shader in re.finditer(rb"([^\s{}]+)\s*\{(?:[^{}]|\{[^{}]*\})*\}", text):
                yield shader[1].decode().lower(), shader[0]


def lists_for_menus(map_name, all_bots, base):
    """The game's menus offer what these files list: the one map, and the bots that have a model."""
    bots = {}
    for entry in re.findall(r"\{[^{}]*\}", all_bots):
        words = entry.strip("{}").split()
        fields = dict(zip(words[::2], words[1::2]))
        if f"models/players/{fields['model'].split('/')[0]}/lower.md3" in base.namelist():
            bots[fields["name"]] = entry
    arena = f'map "{map_name}"\nbots "{" ".join(bots)}"\ntype "ffa tourney team elimination lms"'
    return {"scripts/arenas.txt": f"{{\n{arena}\n}}\n", "scripts/bots.txt": "\n".join(bots.values())}


def main(folder, map_name, client, output):
    base = ZipFile(Path(folder, "pak0.pk3"))
    # A file in a later archive hides one of the same name in an earlier archive.
    archives = [ZipFile(path) for path in sorted(Path(folder).glob("*.pk3"))]
    holders = {path: archive for archive in archives for path in archive.namelist()}

    bsp = f"maps/{map_name}.bsp"
    if bsp not in holders:
        sys.exit(f"No archive in {folder} has {bsp}.")

    wanted = assets_named_in(holders[bsp].read(bsp))
    wanted |= {name for name in assets_named_in(Path(client).read_bytes()) if name.startswith(("menu/", "sound/"))}
    newest_shaders = {name: text for archive in archives for name, text in shaders_in(archive)}
    menu_shaders = b"\n".join(newest_shaders[name] for name in MENU_BACKGROUNDS)
    wanted |= assets_named_in(menu_shaders)
    for name, text in shaders_in(base):
        # The shaders outside textures/ are those of weapons, items and effects, which any map has.
        if name in wanted or not name.startswith(("textures/", "models/mapobjects/", "models/players/")):
            wanted |= assets_named_in(text)
    # A sky box is named without the suffixes of its six sides.
    sides = ("rt", "lf", "ft", "bk", "up", "dn")
    wanted |= {f"{name}_{side}" for name in wanted for side in sides}
    wanted |= {stem(bsp), f"levelshots/{map_name}"}
    wanted -= {stem(path) for path in base.namelist()}

    with ZipFile(output, "w", ZIP_DEFLATED) as packed:
        for path, archive in sorted(holders.items()):
            if path.startswith("botfiles/") or (stem(path) in wanted and path.lower().endswith(FORMATS)):
                packed.writestr(path, archive.read(path))
        packed.writestr("scripts/web.shader", menu_shaders)
        all_bots = holders["scripts/bots.txt"].read("scripts/bots.txt").decode()
        for path, listing in lists_for_menus(map_name, all_bots, base).items():
            packed.writestr(path, listing)


if __name__ == "__main__":
    main(*sys.argv[1:])
