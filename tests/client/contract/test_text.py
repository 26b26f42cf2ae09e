from tests.text.test_fusion import (
    index,
    test_a_search_without_weight_offers_no_items,
    test_each_item_has_its_true_distance_and_text_score,
    test_rank_is_the_reciprocal_rank_fusion_of_the_two,
)
from tests.text.test_search import (
    test_a_phrase_stays_within_one_string,
    test_an_empty_index_finds_nothing,
    test_analyze_and_highlight_use_the_language_of_the_index,
    test_bad_input_changes_nothing,
    test_filters_groups_and_batches,
    test_impossible_statistics_are_refused,
    test_statistics_make_the_scores_of_two_indexes_those_of_one,
    test_texts_without_words_are_never_found,
)
