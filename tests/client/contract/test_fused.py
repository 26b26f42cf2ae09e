from tests.fields.test_fused import (
    index,
    test_a_bad_fused_search_is_refused,
    test_max_distance_and_diversity_apply_in_the_first_field,
    test_one_field_and_a_text_are_a_hybrid_search,
    test_rank_adds_the_reciprocal_ranks,
    test_score_is_the_weighted_mean_and_a_missing_vector_is_the_worst,
)
