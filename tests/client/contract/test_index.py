import pytest

from tests.index.test_inputs import (
    BAD_CALLS,
    test_a_bad_call_changes_nothing,
    test_a_row_of_a_frame_must_have_the_columns_in_order,
    test_any_array_like_will_do,
    test_any_sequence_of_ids_will_do,
    test_later_vectors_take_the_dtype_of_the_index,
    test_payloads_without_vectors_are_refused,
    test_the_index_keeps_its_own_copies,
)
from tests.index.test_items import (
    test_a_frame_that_has_been_through_parquet,
    test_a_refused_update_changes_nothing,
    test_bad_pages,
    test_one_vector_is_one_row_and_a_uuid_is_a_string,
    test_pages_list_every_match_once_in_order,
    test_update_sets_keys_or_replaces_and_keeps_the_vector,
)
from tests.index.test_listing import (
    test_a_page_cannot_follow_an_item_that_has_gone,
    test_an_update_by_filter_has_the_guards_of_a_delete,
    test_an_update_by_filter_sets_keys_on_every_match,
    test_bad_arguments_and_misspelt_fields_are_named,
    test_values_that_share_a_hash_do_not_push_out_a_frequent_one,
)
from tests.index.test_search import (
    test_a_result_has_the_shape_of_its_query,
    test_a_result_outlives_later_searches_writes_and_its_index,
    test_among_passes_over_ids_that_are_absent,
    test_an_index_with_no_dimension_yet_finds_nothing,
    test_neighbors_shrink_k_only_for_an_eligible_item,
    test_neighbors_under_ip_where_an_item_is_not_its_own_nearest,
    test_queries_are_never_rounded,
    test_the_largest_finite_radius_takes_everything,
)
from tests.index.test_selection import test_bad_selections, test_pages_and_shrinking, test_pairs
from tests.index.test_writes import (
    test_an_id_that_the_write_buffer_holds_many_times_means_its_newest_row,
    test_delete_counts_what_went,
    test_get_keeps_the_order_asked,
    test_upsert_replaces_the_whole_item_and_the_last_wins,
)
from tests.test_error_fields import (
    test_a_bad_option_and_a_bad_kind_are_told_apart,
    test_an_error_names_its_argument_row_and_remedy,
)


@pytest.fixture(autouse=True)
def _without_saving(monkeypatch):
    monkeypatch.delitem(BAD_CALLS, "path must name a folder")
