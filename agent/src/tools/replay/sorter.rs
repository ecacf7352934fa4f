//! Sorts readings by time in fixed memory: sorted runs go to temporary files, and are then merged.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, Read, Seek, Write};

use crate::decode::Batch;
use crate::durable::format::Reading;

/// With a few hundred files open, that is a table of many GiB.
const RUN_BYTES: usize = 16 << 20;
const MAX_RUNS: usize = 900;
const BATCH_BYTES: usize = 256 << 10;

pub struct Sorter {
    newest: Batch,
    runs: Vec<File>,
    run_bytes: usize,
}

impl Default for Sorter {
    fn default() -> Sorter {
        Sorter { newest: Batch::default(), runs: Vec::new(), run_bytes: RUN_BYTES }
    }
}

struct Run {
    file: BufReader<File>,
    /// Its first reading that has not been handed over.
    next: Vec<u8>,
}

impl Run {
    fn reading(&self) -> io::Result<Reading<'_>> {
        postcard::from_bytes(&self.next).map_err(io::Error::other)
    }

    /// Reads on. Returns the next reading's time, if there is one.
    fn advance(&mut self) -> io::Result<Option<Option<i64>>> {
        if self.file.fill_buf()?.is_empty() {
            return Ok(None);
        }
        let mut length = [0; 4];
        self.file.read_exact(&mut length)?;
        self.next.resize(u32::from_le_bytes(length) as usize, 0);
        self.file.read_exact(&mut self.next)?;
        Ok(Some(self.reading()?.stamp))
    }
}

impl Sorter {
    /// Fails at once where the system would later refuse the memory, which would end the process.
    pub fn new() -> io::Result<Sorter> {
        memmap2::MmapMut::map_anon(4 * RUN_BYTES).map(|_| Sorter::default())
    }

    pub fn add(&mut self, batch: &Batch) -> io::Result<()> {
        batch.readings().for_each(|reading| self.newest.push(reading));
        if self.newest.bytes() < self.run_bytes { Ok(()) } else { self.write_run() }
    }

    fn write_run(&mut self) -> io::Result<()> {
        if self.runs.len() == MAX_RUNS {
            return Err(io::Error::other("it is too large"));
        }
        let (mut file, mut bytes) = (BufWriter::new(tempfile::tempfile()?), Vec::new());
        self.newest.sort_by_time();
        for reading in self.newest.readings() {
            bytes.clear();
            postcard::to_io(&Reading::from(reading), &mut bytes).map_err(io::Error::other)?;
            file.write_all(&(bytes.len() as u32).to_le_bytes())?;
            file.write_all(&bytes)?;
        }
        self.newest.clear();
        file.rewind()?;
        self.runs.push(file.into_inner()?);
        Ok(())
    }

    /// Hands over all readings in order. Those of one time keep theirs.
    pub fn finish(mut self, mut take: impl FnMut(&Batch)) -> io::Result<()> {
        if self.runs.is_empty() {
            self.newest.sort_by_time();
            take(&self.newest);
            return Ok(());
        }
        self.write_run()?;
        let mut runs: Vec<_> =
            self.runs.into_iter().map(|file| Run { file: BufReader::new(file), next: Vec::new() }).collect();
        let (mut firsts, mut batch) = (BinaryHeap::new(), self.newest);
        for (index, run) in runs.iter_mut().enumerate() {
            firsts.extend(run.advance()?.map(|time| Reverse((time, index))));
        }
        while let Some(Reverse((_, index))) = firsts.pop() {
            batch.push(runs[index].reading()?.into());
            firsts.extend(runs[index].advance()?.map(|time| Reverse((time, index))));
            if batch.bytes() >= BATCH_BYTES || firsts.is_empty() {
                take(&batch);
                batch.clear();
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use edgecep_core::{PackedValues, Timestamp};
    use proptest::prelude::*;

    use super::*;
    use crate::decode::Decoded;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), cases: 64, ..ProptestConfig::default() })]

        #[test]
        fn it_is_a_stable_sort_whatever_the_size_of_its_runs(times in prop::collection::vec(0..20i64, 0..200), run_bytes in 1..20_000usize) {
            let (mut sorter, mut sorted) = (Sorter { run_bytes, ..Sorter::default() }, Vec::new());
            let mut rows: Vec<_> = times.iter().enumerate().map(|(row, &time)| (Some(Timestamp(time)), row.to_string())).collect();
            for (stamp, key) in &rows {
                let mut batch = Batch::default();
                let values = PackedValues(&[]);
                batch.push(Decoded { input: 0, key, stamp: *stamp, retained: false, unique: None, lossy: false, digest: 0, is_followed: false, values });
                sorter.add(&batch).unwrap();
            }
            sorter.finish(|batch| sorted.extend(batch.readings().map(|reading| (reading.stamp, reading.key.to_owned())))).unwrap();
            rows.sort_by_key(|row| row.0);
            prop_assert_eq!(sorted, rows);
        }
    }
}
