from tests.ragged.test_inputs import (
    test_a_bad_query,
    test_a_matrix_of_one_row_is_fused_as_one_query_or_as_a_batch,
    test_an_iterator_of_tokens_or_a_series_with_nan_is_added_item_by_item,
    test_forms_of_sparse_rows,
    test_forms_of_tokens,
    test_one_sparse_query_and_one_item,
)
