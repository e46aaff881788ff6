"""FASTA and FASTQ files parsed into batches of reads."""
