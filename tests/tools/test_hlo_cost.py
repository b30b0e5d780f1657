"""Tests the launch and traffic counts of an HLO module."""

from tools.bench.hlo_cost import ModuleCost, count_module_cost

MODULE_TEXT = """
%body (state: (f32[10])) -> (f32[10]) {
  %state = (f32[10]{0}) parameter(0)
  %value = f32[10]{0} get-tuple-element(%state), index=0
  %doubled = f32[10]{0} add(%value, %value)
  ROOT %result = (f32[10]{0}) tuple(%doubled)
}

ENTRY %main (input: (f32[10])) -> bf16[10] {
  %input = (f32[10]{0}) parameter(0)
  %static = (f32[10]{0}) while(%input), body=%body, backend_config={"known_trip_count":{"n":"3"}}
  %dynamic = (f32[10]{0}) while(%static), body=%body
  %output = f32[10]{0} get-tuple-element(%dynamic), index=0
  ROOT %cast = bf16[10]{0} convert(%output)
}
"""
FLOAT32_ARRAY_BYTES = 40
BFLOAT16_ARRAY_BYTES = 20


def test_count_module_cost_multiplies_each_loop_by_its_trip_count():
    cost = count_module_cost(MODULE_TEXT, dynamic_trip_count=5)

    add_count = 3 + 5
    add_bytes = 3 * FLOAT32_ARRAY_BYTES
    convert_bytes = FLOAT32_ARRAY_BYTES + BFLOAT16_ARRAY_BYTES
    assert cost == ModuleCost(
        launch_count=add_count + 1, conditional_count=0, byte_count=add_count * add_bytes + convert_bytes
    )
