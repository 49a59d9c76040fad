"""Compares Besra's tokenizers with those of Transformers 4 or 5, on real vocabularies.

    cmake --build --preset release --target tokenizer_probe
    python tests/oracles/tokenizer.py [--model OWNER/NAME]... [--every-character]

Each is read as the hub has it, from its plain vocabulary files, and saved again with added tokens.
"""

import argparse
import json
import random
import shutil
import subprocess
import sys
import tempfile
import unicodedata
from collections.abc import Iterator
from pathlib import Path

from huggingface_hub import snapshot_download
from transformers import AddedToken, AutoTokenizer

MODELS = ["google/owlvit-base-patch32", "google-bert/bert-base-uncased"]
GROUPS = [
    "a photo of the Dog bicycle TRAFFIC light unbelievably antidisestablishmentarianism",
    "café Ångström naïve İstanbul STRAẞE ΟΔΟΣ Собака e\u0301 q\u0323\u0307 q\u0307\u0323",
    "狗 自行车 犬の写真 ｶﾞ 강아지 \u1112\u1161\u11ab كلب कुत्ता สุนัข ﬁsh \u212b \U00020000",
    "🐕 🚲 👩\u200d🚒 👍🏽 🇸🇪 ❤\ufe0f 🥦 🫠 € ½ ² Ⅷ ٣",
    "'s 't 're 've 'm 'll 'd don't DOG'S ’s '' 'x",
    "0 7 42 3.14 1,000 2nd ! !! ?! . ... - _ # ## <| |> </w> « 。",
    " ".join("\0\a\t\n\r\v\x1c\x7f\x85\xa0\xad\u180e\u200b\u2028\u3000\ue000\ufeff\ufffd"),
    "<|startoftext|> <|endoftext|> <|ENDOFTEXT|> [CLS] [SEP] [sep] [MASK] [PAD] [UNK]",
    f"<extra> <EXTRA> Besra besra cat cats {'x' * 101} {'ab' * 50}",
]


def seeded_texts(count: int) -> list[str]:
    chance = random.Random(1)

    def piece() -> str:
        return chance.choice(chance.choice(GROUPS).split(" ")) + chance.choice(["", "", " ", "  "])

    return ["".join(piece() for _ in range(chance.randrange(10))) for _ in range(count)]


def old_characters() -> list[str]:
    """Those whose category has not changed since Unicode 3.2: each library has its own edition."""
    old = {c: unicodedata.ucd_3_2_0.category(c) for c in map(chr, range(0x30000))}
    known = [c for c in old if old[c] == unicodedata.category(c) and old[c] not in ("Cn", "Cs")]
    return [" ".join(f"a{c}b" for c in known[i : i + 16]) for i in range(0, len(known), 16)]


def layouts(model: str, scratch: Path) -> Iterator[tuple[str, Path]]:
    names = ["config.json", "*token*.json", "vocab.*", "merges.txt"]
    published = Path(snapshot_download(model, allow_patterns=names))
    yield "as published", published
    if (published / "tokenizer.json").exists():
        skipped = shutil.ignore_patterns("tokenizer.json", "*.safetensors")
        yield "without tokenizer.json", shutil.copytree(published, scratch / "a", ignore=skipped)
    tokenizer = AutoTokenizer.from_pretrained(published)
    tokenizer.add_tokens(["Besra", AddedToken("cat", single_word=True, lstrip=True)])
    tokenizer.add_special_tokens({"additional_special_tokens": ["<extra>"]})
    tokenizer.save_pretrained(scratch / "b")
    yield "saved with added tokens", scratch / "b"


def differences(probe: Path, folder: Path, texts: list[str], scratch: Path) -> int:
    (scratch / "texts.json").write_text(json.dumps(texts))
    printed = subprocess.check_output([probe, folder, scratch / "texts.json"], text=True)
    pad_id, *ours = map(json.loads, printed.splitlines())
    tokenizer = AutoTokenizer.from_pretrained(folder)
    rows = zip(texts, ours, tokenizer(texts, verbose=False)["input_ids"], strict=True)
    wrong = [row for row in rows if row[1] != row[2]]
    for row in wrong[:5]:
        print("{!a}: {} here, {} in Transformers".format(*row))
    return len(wrong) + (pad_id != tokenizer.pad_token_id)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", action="append")
    parser.add_argument("--every-character", action="store_true", help="of Unicode 3.2")
    probe = Path(__file__).parents[2] / "build/release/test-bin/tokenizer_probe"
    parser.add_argument("--probe", type=Path, default=probe)
    options = parser.parse_args()
    texts = seeded_texts(4000) + (old_characters() if options.every_character else [])
    total = 0
    for model in options.model or MODELS:
        with tempfile.TemporaryDirectory() as scratch:
            for name, folder in layouts(model, Path(scratch)):
                count = differences(options.probe, folder, texts, Path(scratch))
                print(f"{model}, {name}: {count} of {len(texts)} texts differ")
                total += count
    return int(total > 0)


if __name__ == "__main__":
    sys.exit(main())
