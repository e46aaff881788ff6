-- References that evaluations misclassified
SELECT * FROM misplaced_references ORDER BY times_wrong / times_evaluated DESC, highest_probability DESC, sample;
