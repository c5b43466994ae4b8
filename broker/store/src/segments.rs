//! A long run of bytes in a folder of append-only files, each named by its first offset.

use std::io;
use std::ops::Range;
use std::sync::Arc;

use crate::Result;
use crate::disk::{Disk, File};
use crate::error::During;

/// The files of one folder, read as one run of bytes. A clone is a cheap snapshot, and stays readable after
/// its files are deleted.
#[derive(Clone)]
pub(crate) struct Segments {
    disk: Arc<dyn Disk>,
    dir: &'static str,
    files: Arc<Vec<Segment>>,
    /// The end of the last file, which alone grows.
    end: u64,
}

#[derive(Clone)]
struct Segment {
    range: Range<u64>,
    file: Arc<dyn File>,
}

pub(crate) fn path(dir: &str, start: u64) -> String {
    format!("{dir}/{start:020}")
}

impl Segments {
    /// Opens a folder's files, which may have gaps between them. With no files, the bytes begin at `start`.
    pub fn open(disk: Arc<dyn Disk>, dir: &'static str, start: u64) -> Result<Self> {
        disk.create_dir(dir).during("create", dir)?;
        let names = disk.list(dir).during("list", dir)?;
        let numbers = names.iter().filter(|name| name.len() == 20).map(|name| name.parse());
        let mut starts: Vec<u64> = numbers.flatten().filter(|start| *start < 1 << 63).collect();
        starts.sort_unstable();
        let mut files = Vec::new();
        for start in starts {
            let path = path(dir, start);
            let file = disk.open(&path).during("open", &path)?;
            files.push(Segment { range: start..start + file.size().during("open", &path)?, file });
        }
        let end = files.last().map_or(start, |last| last.range.end);
        Ok(Self { disk, dir, files: Arc::new(files), end })
    }

    pub fn start(&self) -> u64 {
        self.files.first().map_or(self.end, |first| first.range.start)
    }

    pub fn end(&self) -> u64 {
        self.end
    }

    pub fn last_file_bytes(&self) -> u64 {
        self.files.last().map_or(0, |last| self.end - last.range.start)
    }

    pub fn starts_file(&self, offset: u64) -> bool {
        self.files.binary_search_by_key(&offset, |segment| segment.range.start).is_ok()
    }

    /// Each file's range and handle, in order.
    pub fn iter(&self) -> impl DoubleEndedIterator<Item = (Range<u64>, &dyn File)> {
        (0..self.files.len()).map(|at| self.segment(at))
    }

    fn segment(&self, at: usize) -> (Range<u64>, &dyn File) {
        let Segment { range, file } = &self.files[at];
        (range.start..if at + 1 == self.files.len() { self.end } else { range.end }, &**file)
    }

    /// The file that holds all of a range, and where in it the range starts.
    pub fn find(&self, offset: u64, size: usize) -> Option<(&dyn File, u64)> {
        let after = self.files.partition_point(|segment| segment.range.start <= offset);
        let (range, file) = self.segment(after.checked_sub(1)?);
        (offset.checked_add(size as u64)? <= range.end).then_some((file, offset - range.start))
    }

    /// The first range from `offset` on that no file holds.
    pub fn first_gap(&self, mut offset: u64) -> Option<Range<u64>> {
        for (range, _) in self.iter() {
            if range.start > offset {
                return Some(offset..range.start);
            }
            offset = offset.max(range.end);
        }
        None
    }

    /// Appends bytes, without syncing them. After a failure, appending the same bytes again is safe.
    pub fn append(&mut self, bytes: &[u8], new_file: bool) -> Result<()> {
        if self.files.is_empty() || (new_file && self.last_file_bytes() > 0) {
            let path = path(self.dir, self.end);
            let file = self.disk.create(&path).during("create", &path)?;
            let files = Arc::make_mut(&mut self.files);
            if let Some(last) = files.last_mut() {
                last.range.end = self.end;
            }
            files.push(Segment { range: self.end..self.end, file });
        }
        let (range, file) = self.segment(self.files.len() - 1);
        file.write(range.end - range.start, bytes).during("write to", self.dir)?;
        self.end += bytes.len() as u64;
        Ok(())
    }

    /// Makes the bytes from `offset` on durable, and the names of their files.
    pub fn sync_from(&self, offset: u64) -> Result<()> {
        let mut new_file = false;
        for (range, file) in
            self.iter().rev().take_while(|(range, _)| range.end > offset || range.is_empty())
        {
            file.sync().syncing(self.dir)?;
            new_file |= range.start >= offset;
        }
        if new_file { self.sync_dir() } else { Ok(()) }
    }

    pub fn sync_dir(&self) -> Result<()> {
        self.disk.sync_dir(self.dir).syncing(self.dir)
    }

    /// Durably removes the bytes from `offset` on.
    pub fn truncate(&mut self, offset: u64) -> Result<()> {
        let files = Arc::make_mut(&mut self.files);
        while let Some(last) = files.pop_if(|last| last.range.start >= offset) {
            let path = path(self.dir, last.range.start);
            self.disk.remove(&path).during("remove", &path)?;
        }
        if let Some(Segment { range, file }) = files.last() {
            file.truncate(offset - range.start).during("truncate", self.dir)?;
            file.sync().syncing(self.dir)?;
        }
        self.end = offset;
        self.sync_dir()
    }

    /// Forgets the files that end by `offset`, apart from the last, and returns them for deletion.
    pub fn split_before(&mut self, offset: u64) -> ExpiredFiles {
        let count = self.files.partition_point(|segment| segment.range.start <= offset);
        let files = Arc::make_mut(&mut self.files).drain(..count.saturating_sub(1)).collect();
        ExpiredFiles { disk: self.disk.clone(), dir: self.dir, files }
    }
}

/// Files that wait to be deleted. Deleting a large file is slow, so it is left to the thread that saves the
/// checkpoint.
pub(crate) struct ExpiredFiles {
    disk: Arc<dyn Disk>,
    dir: &'static str,
    files: Vec<Segment>,
}

impl ExpiredFiles {
    pub fn bytes(&self) -> u64 {
        self.files.iter().map(|segment| segment.range.end - segment.range.start).sum()
    }

    /// Deletes the files. The folder is not synced: a file that a power cut brings back is deleted again.
    pub fn delete(&mut self) -> Result<()> {
        while let Some(segment) = self.files.last() {
            let path = path(self.dir, segment.range.start);
            match self.disk.remove(&path) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                result => result.during("remove", &path)?,
            }
            self.files.pop();
        }
        Ok(())
    }
}
