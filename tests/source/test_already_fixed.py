"""A tree counts as fixed only where reading shows that the call runs in time."""

from pathlib import Path

import pytest

from fakes import ort_tree
from ortpatch.source import cpp, fix, patchfile, series
from ortpatch.source.trees import Tree

MAKE = "s_.graph = std::make_unique<cudnn_frontend::graph::Graph>();"
SET = "s_.graph->set_sm_version(prop.major * 10 + prop.minor);"


def source(between="", after="", above="", make=MAKE):
    return f"""namespace cuda {{
{above}
#if CUDNN_MAJOR >= 9
template <class T> Status Conv<T>::Create(int x) const {{
  {make}
{between}
  try {{ THROW(s_.graph->check_support(handle)); }} catch (...) {{ return Create(0); }}
{after}
}}
#endif
Status Conv<T>::Update() {{ if (changed) {{ Create(1); }} }}
}}
"""


HELPER = "static void Tell(Graph& g) { g.set_sm_version(Sm()); }"
CASES = {
    "just after the graph is made": (source(SET), True),
    "after other settings": (source(f"if (half) {{ a(); }} else {{ b('{{'); }}\n{SET}"), True),
    "in a chain": (source("s_.graph->set_name(Name(1))\n  .set_sm_version(Sm());"), True),
    "through an alias": (source("auto& graph = *s_.graph;\ngraph.set_sm_version(Sm());"), True),
    "under #if 1": (source(f"#if 1\n{SET}\n#endif"), True),
    "in the #else of #if 0": (source(f"#if 0\nold();\n#else\n{SET}\n#endif"), True),
    "with CRLF": (source(SET).replace("\n", "\r\n"), True),
    "nowhere": (source(), False),
    "in a comment or a string": (source(f'// {SET}\n/* {SET} */ Log("{SET}", R"x(\n{SET})x");'), False),
    "in a continued comment": (source(f"// see \\\n{SET}"), False),
    "under #if 0": (source(f"#if 0\n{SET}\n#endif"), False),
    "nested under #if 0": (source(f"# if (0) // off\n#ifdef A\n#else\n{SET}\n#endif\n#endif"), False),
    "in the #else of #if 1": (source(f"#if 1\n#else\n{SET}\n#endif"), False),
    "after check_support": (source(after=SET), False),
    "in a function that nothing calls": (source(above=HELPER), False),
    "in an uncalled copy": (source(above=f"void Old() {{ {MAKE} {SET} }}"), False),
    "with the value for unset": (source("s_.graph->set_sm_version(-1);"), False),
    "under #ifdef": (source(f"#ifdef _WIN32\n{SET}\n#endif"), None),
    "under an if": (source(f"if (fast) {SET}"), None),
    "in a block": (source(f"if (fast) {{ a(); {SET} }}"), None),
    "in a lambda": (source(f"auto later = [&] {{ {SET} }};"), None),
    "on another graph": (source("s_.bias_graph->set_sm_version(90);"), None),
    "before the graph is made": (source(make=f"{SET}\n{MAKE}"), None),
    "in a helper that is called": (source("Tell(*s_.graph);", above=HELPER), None),
    "perhaps in a header": (source("Configure(*s_.graph, prop);"), None),
    "after a helper has had the graph": (source(f"Finish(*s_.graph);\n{SET}"), None),
    "before the graph is made again": (source(f"{SET} s_.graph.reset(new fe::graph::Graph());"), None),
    "on one of two graphs": (source(make=f"if (a) {{ {MAKE} {SET} }} else {{ s_.graph = New(); }}"), None),
    "in the only maker, which is uncalled": (
        f"void Old() {{ {MAKE} {SET} }} void Run() {{ s_.graph = New(); }}",
        None,
    ),
    "with a graph from elsewhere": (source(SET, make="s_.graph = NewGraph();"), None),
}


@pytest.mark.parametrize("case", CASES)
def test_where_the_call_stands(case):
    text, present = CASES[case]
    assert fix.read(text).present is present


def test_other_conditions_keep_their_lines():
    text = "#if A\na\n#elif 0\nb\n#else\nc\n#endif\n#if 0\nd\n#endif\ne"
    assert cpp.live_code(text).split("\n") == ["#if A", "a", "#elif 0", "#else", "c", "#endif", "e"]


@pytest.mark.parametrize(
    "dead",
    ["#if 0\n  s_.cudnn_fe_graph->set_sm_version(90);\n#endif\n", "void No(G g) { g.set_sm_version(9); }\n"],
)
def test_a_dead_call_does_not_keep_the_patch_out(ortpatch, tmp_path, dead):
    tree = ort_tree.write(tmp_path / "ort", conv=dead + ort_tree.STOCK)
    assert "set-sm-version: applies" in ortpatch("patch", "--source", tree).out
    assert fix.in_tree(Tree(root=tree)).present


def test_a_doubtful_call_where_the_patch_does_not_fit_is_unknown(ortpatch, tmp_path):
    finished = ortpatch("patch", "--source", ort_tree.write(tmp_path / "ort", conv=CASES["under #ifdef"][0]))
    assert finished.status == 1
    assert "set-sm-version: unknown" in finished.out
    assert "nothing was run" in finished.out


@pytest.mark.real
@pytest.mark.parametrize(
    ("case", "affected"), [("in a chain", False), ("after check_support", True), ("under an if", None)]
)
def test_inspect_says_what_it_read(ortpatch, tmp_path, case, affected):
    inspection = ortpatch("inspect", ort_tree.write(tmp_path / "ort", conv=CASES[case][0]), "--json").json
    assert inspection["affected"] == affected
    assert inspection["patches"] == (["set-sm-version"] if affected is False else [])
    assert "nothing was run" in inspection["notes"][0]


@pytest.mark.real
def test_real_source(debian_source):
    text = debian_source.text(ort_tree.CONV)
    made = "  cudnn_frontend::DataType_t data_type = CudnnFeTensor::GetDataType<CudaT>();\n"
    late = "  s_.workspace_bytes = s_.cudnn_fe_graph->get_workspace_size();\n"
    call = "  s_.cudnn_fe_graph->set_sm_version(90);\n"
    fast, _ = series.classify(debian_source, "1.21.0", patchfile.load(["fast"], Path()))
    assert fix.in_tree(debian_source).present is False
    assert fix.in_tree(fast).present is True
    assert fix.read(text.replace(made, call + made)).present is True
    assert fix.read(text.replace(late, call + late)).present is False
    assert fix.read(text.replace(made, f"#if 0\n{call}#endif\n{made}")).present is False
