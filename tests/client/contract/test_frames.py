from tests.index.test_frames import (
    index,
    test_a_batch_as_a_frame,
    test_a_frame_gives_a_payload_for_each_row,
    test_items_and_rankings_as_frames,
    test_one_answer_as_a_frame,
    test_rows_go_by_position_in_every_write,
    test_the_length_of_pairs_is_their_number,
)
