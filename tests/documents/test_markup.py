"""From a model's markup to blocks, and from blocks to documents."""

from html.parser import HTMLParser

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from vlmcli.documents.blocks import Cell, Code, Heading, ListItem, Table, block_from, with_page_number_marked
from vlmcli.documents.doctags import read_doctags
from vlmcli.documents.html_writer import html_table, to_html
from vlmcli.documents.markdown_reader import read_markdown
from vlmcli.documents.markdown_writer import to_markdown, to_text
from vlmcli.documents.otsl import read_otsl
from vlmcli.documents.writers import body_of
from vlmcli.record import Block, Record

AT = "<loc_10><loc_20><loc_300><loc_40>"
PAGE = f"""<doctag><page_header>{AT}Annual report</page_header>
<title>{AT}Results</title>
<section_header_level_1>{AT}Costs</section_header_level_1>
<text>{AT}Costs fell by 3 * 2 %.</text>
<unordered_list><list_item>{AT}• Rent</list_item>
<ordered_list><list_item>{AT}Office</list_item><list_item>{AT}7. Store</list_item></ordered_list>
<list_item>{AT}-5 degrees</list_item></unordered_list>
<otsl>{AT}<ecel><ched>2024<nl><rhed>A | B<fcel>1,136<nl><caption>{AT}Table 1</caption></otsl>
<formula>{AT}a ^ {{ 2 }} < b</formula>
<code>{AT}<_Python_>if a:
    print("<text>")</code>
<picture>{AT}<logo><caption>{AT}Our logo</caption></picture>
<checkbox_selected>{AT}Approved</checkbox_selected>
<page_footer>{AT}12</page_footer>
</doctag>"""
MARKDOWN = """# Results

## Costs

Costs fell by 3 * 2 %.

- Rent
  1. Office
  7. Store
- -5 degrees

|  | 2024 |
| --- | --- |
| A \\| B | 1,136 |

Table 1

$$a ^ { 2 } < b$$

```python
if a:
    print("<text>")
```

<!-- image -->

Our logo

☑ Approved"""


def test_a_page_of_doctags_becomes_markdown_without_its_running_heads():
    blocks = read_doctags(PAGE)
    assert to_markdown(body_of(blocks)) == MARKDOWN
    assert (blocks[0].kind, blocks[-1].kind) == ("page_header", "page_footer")
    assert {block.box for block in blocks} == {(10, 20, 300, 40)}
    assert "\t2024\nA | B\t1,136\n\nTable 1" in to_text(blocks)
    assert '<ul>\n<li>Rent\n<ol>\n<li value="1">Office\n<li value="7">Store\n</ol>\n<li>-5' in to_html(blocks)


def test_our_own_markdown_reads_back_the_same():
    text = MARKDOWN.replace("<!-- image -->\n\n", "")
    assert to_markdown(read_markdown(text)) == to_markdown(read_markdown(f"```markdown\n{text}\n```")) == text


def test_blocks_survive_the_records_json():
    blocks = read_doctags(PAGE)
    assert list(map(block_from, Record(text="", blocks=blocks).to_dict()["blocks"])) == blocks


def test_markup_that_is_cut_anywhere_gives_what_came_before():
    whole = [block.text for block in read_doctags(PAGE)]
    for end in range(len(PAGE)):
        texts = [block.text for block in read_doctags(PAGE[:end])]
        assert texts[:-2] == whole[: len(texts[:-2])]


def test_tags_that_a_page_prints_are_text():
    (block,) = read_doctags(f"<text>{AT}Write <title>Hi</title> and <fcel>.</text>")
    assert block.text == "Write <title>Hi</title> and <fcel>."


def test_the_runs_of_an_inline_group_are_one_paragraph():
    runs = (
        f"<inline><text>{AT}Let</text><formula><loc_5><loc_20><loc_9><loc_50>x_1</formula><text>{AT}be.</text></inline>"
    )
    assert read_doctags(runs) == [Block(kind="text", text="Let $x_1$ be.", box=(5, 20, 300, 50))]


def test_merged_cells_span_rows_and_columns():
    cells = read_otsl("<ched>A<lcel><ched>B<nl><ucel><xcel><fcel>1<nl><fcel>2<ecel><ucel><nl><fcel>3<nl>")
    assert to_markdown([Table.of(cells)]).splitlines()[1:-1] == [
        '<tr><th rowspan="2" colspan="2">A</th><th>B</th></tr>',
        '<tr><td rowspan="2">1</td></tr>',
        "<tr><td>2</td><td></td></tr>",
        "<tr><td>3</td><td></td><td></td></tr>",
    ]


@given(
    st.lists(
        st.sampled_from(["<fcel>x", "<ched>x", "<ecel>", "<lcel>", "<ucel>", "<xcel>", "<lcel>x", "<nl>"]), max_size=30
    )
)
def test_any_table_keeps_its_text_in_cells_that_do_not_overlap(tags):
    cells = read_otsl("".join(tags))
    places = [(c.row + y, c.column + x) for c in cells for y in range(c.rows) for x in range(c.columns)]
    assert len(places) == len(set(places)) == len(tags) - tags.count("<nl>")
    assert sum(cell.text == "x" for cell in cells) == sum(tag.endswith("x") for tag in tags)
    for table in read_markdown(html_table(Table.of(cells))):
        assert set(cells) <= set(table.cells)


def test_a_general_models_markdown_is_taken_apart():
    blocks = read_markdown(
        "# **Big** news\nSee [this](javascript:x) \\(a_1 * b_2\\) for $5 or $6\n\\[\n\\frac{1}{2}\n\\]\n"
        '<table><tr><td colspan="2" onclick="x">A<br>B</td></tr></table>\n<fcel>C<fcel>D<nl>\n\n<script>x</script>'
    )
    assert blocks == [
        Heading(text="Big news", level=1),
        Block(kind="text", text="See [this](javascript:x) $a_1 * b_2$ for $5 or $6"),
        Block(kind="formula", text="\\frac{1}{2}"),
        Table.of([Cell(text="A B", row=0, column=0, columns=2)]),
        Table.of([Cell(text="C", row=0, column=0), Cell(text="D", row=0, column=1)]),
        Block(kind="text", text="<script>x</script>"),
    ]


class Rendered(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(html)
        self.close()

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)

    def handle_data(self, data):
        self.text += data


def viewed(markdown):
    return Rendered(MarkdownIt("commonmark").enable(["table", "strikethrough"]).render(markdown))


PIECES = [*"\\`*_~[]()<>&#!|-+=:.'\" a1", "<script>", "](u)", "&amp;", "1. ", "<!--", "http://a.b", "---"]
WORDS = st.lists(st.sampled_from(PIECES), min_size=1, max_size=9).map(lambda parts: " ".join("".join(parts).split()))


@settings(max_examples=300)
@given(WORDS.filter(bool))
def test_a_pages_words_stay_words_in_markdown_and_html(text):
    for block in (
        Block(kind="text", text=text),
        Heading(text=text, level=2),
        ListItem(text=text),
        Code(text=text, language='"><b>'),
        Table.of([Cell(text=text, row=0, column=0)]),
        Table.of([Cell(text=text, row=0, column=0, columns=2)]),
    ):
        plain = Table.of([Cell(**vars(block.cells[0]) | {"text": "a"})]) if block.kind == "table" else None
        plain = plain or type(block)(**vars(block) | {"text": "a"})
        for show in (lambda one: viewed(to_markdown([one])), lambda one: Rendered(to_html([one]))):
            assert (show(block).text.strip(), show(block).tags) == (text, show(plain).tags)


@pytest.mark.parametrize("formula", ["x_1<script>alert(1)</script>", "x^2![a](http://b)"])
def test_a_formula_holds_no_markup_for_a_viewer_that_knows_none(formula):
    blocks = [Block(kind="formula", text=formula), Block(kind="text", text=f"Let ${formula}$.")]
    assert viewed(to_markdown(blocks)).tags == Rendered(to_html(blocks)).tags == ["p", "p"]


@pytest.mark.parametrize(
    ("text", "top", "kind"), [("- 12 -", 470, "page_footer"), ("12", 300, "text"), ("Total 12", 470, "text")]
)
def test_a_number_alone_at_the_foot_is_the_pages_number(text, top, kind):
    blocks = [
        Block(kind="text", text="Body", box=(0, 90, 9, 99)),
        Block(kind="text", text=text, box=(0, top, 9, top + 9)),
    ]
    assert [block.kind for block in with_page_number_marked(blocks)] == ["text", kind]


@pytest.mark.parametrize(
    "text", ["20*30*40", "4111****1111****22", "__init__.py", "[1]: Smith2020", "x[1](2)", "a_b_c and _d_"]
)
def test_a_models_markdown_loses_no_character(text):
    assert [block.text for block in read_markdown(f"**Size** {text}\n\n{text}")] == [f"Size {text}", text]


def test_a_row_with_an_extra_cell_keeps_it():
    (table,) = read_markdown("| a | b |\n|---|---|\n| 1 | 2 | 3 |\n")
    assert table.text == "a\tb\t\n1\t2\t3"


def test_prices_and_brackets_are_no_formulas():
    assert read_markdown(r"\[x\] Done") == [Block(kind="text", text="[x] Done")]
    text = "It is $10 for file_a <b> *c* or 20$, and $x_1$."
    assert to_markdown([Block(kind="text", text=text)]) == r"It is \$10 for file_a \<b> \*c\* or 20\$, and $x_1$."
