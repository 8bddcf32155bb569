import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from eal_nmt.translation.sentences import join_sentences, split_sentences

PIECES = {
    f"▁{word}"
    for word in [
        "ein",
        "Ein",
        "eine",
        "er",
        "Er",
        "dann",
        "the",
        "The",
        "two",
        "Two",
        "a",
        "A",
        "b",
        "brown",
    ]
}
PIECES |= {"▁sol", "▁Hand", "▁Prof", "▁Dr", "▁ca"}


@pytest.mark.parametrize(
    "marked",
    [
        "Ein Mann kocht. |Eine Frau liest. |Peter schläft.",
        "Am 3. Mai kam Dr. Weber, z. B. mit Prof. Meier bzw. Frau Roth. |Er ging.",
        "Il dort sur le sol. |Deux chiens. |In der Hand. |Kinder spielen ca. Mitte Mai.",
        "Er trug die Nummer 47. |Ein Hund bellt usw. |Dann war es 2020. |Peter kam.",
        "Mr. Brown met J. K. Rowling in the U.S. Army at 5 p.m. |The end.",
        "See www.example.org/a?b=1 or 3.5 more. |Wow! |Really? |Yes.",
        'Er sagte: "Komm her. |Sofort!" |Dann ging er.',
        '"Stop!" he said... and left.',
        "Ein Mann kocht.|Eine Frau liest",
        "the cat sees a dog . |the dog runs .",
        "ein mann kocht. |eine frau liest.",
        "猫が寝ます。|犬が走ります！|「はい。」|３．５です",
        "他走了。|“你好”",
        "यह एक है। |वह दो है।",
        "Τι κάνεις; |Καλά.",
        "ང་བོད་པ་ཡིན། |ཁོང་དགེ་རྒན་རེད།",
        "그래... |가자 5. |좋아",
        "هل أنت هنا؟ |نعم.",
    ],
)
def test_a_line_is_cut_at_the_ends_of_its_sentences_and_nowhere_else(marked):
    expected = [sentence.strip() for sentence in marked.split("|")]
    assert split_sentences(marked.replace("|", ""), PIECES) == expected


@settings(derandomize=True, max_examples=200, deadline=None, database=None)
@given(st.lists(st.sampled_from([*'.!?。…“”"() \t3aB猫', "Dr", "Ein", ". "])).map("".join))
def test_no_text_is_lost(line):
    assert "".join("".join(split_sentences(line, PIECES)).split()) == "".join(line.split())


@pytest.mark.parametrize(
    ("sentences", "text"),
    [
        (["猫が寝ます。", "犬が走ります。"], "猫が寝ます。犬が走ります。"),
        (["他说：“好。”", "Tom 走了。"], "他说：“好。”Tom 走了。"),
        (["고양이가 잔다.", "개가 뛴다."], "고양이가 잔다. 개가 뛴다."),
        (["A dog 🐕", "", "runs."], "A dog 🐕 runs."),
    ],
)
def test_only_scripts_with_spaces_are_joined_by_one(sentences, text):
    assert join_sentences(sentences) == text
