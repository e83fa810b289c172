export interface Upload {
  /** With its folder: Ascend files get their rank from the folder they share. */
  name: string;
  content: Uint8Array;
}

/** A profiler's folder also holds gigabytes of timelines and databases, which are of no use here. */
const OF_NO_USE = /(^|\/)(\.[^/]*|trace_view\.json|PROF_[^/]*\/.*|FRAMEWORK\/.*)$|\.(db|bin|done)$/;

export type Picked = [name: string, file: File];

export function chosen(files: FileList): Picked[] {
  return [...files].map((file) => [file.webkitRelativePath || file.name, file]);
}

export async function dropped(transfer: DataTransfer): Promise<Picked[]> {
  const entries = [...transfer.items]
    .map((item) => item.webkitGetAsEntry())
    .filter((entry) => entry !== null);
  return entries.length ? (await Promise.all(entries.map(walk))).flat() : chosen(transfer.files);
}

async function walk(entry: FileSystemEntry): Promise<Picked[]> {
  if (entry.isFile) {
    const file = await new Promise<File>((...then) => (entry as FileSystemFileEntry).file(...then));
    return [[entry.fullPath.slice(1), file]];
  }
  const reader = (entry as FileSystemDirectoryEntry).createReader();
  const found: Picked[] = [];
  // A folder is listed in batches, until an empty one.
  for (;;) {
    const batch = await new Promise<FileSystemEntry[]>((...then) => reader.readEntries(...then));
    if (!batch.length) return found;
    found.push(...(await Promise.all(batch.map(walk))).flat());
  }
}

/** Compressed, as the files travel again with every selection. */
export function uploads(picked: Picked[]): Promise<Upload[]> {
  const wanted = picked.filter(([name]) => picked.length === 1 || !OF_NO_USE.test(name));
  // A browser lists a folder in any order, and runs and unnamed ranks are numbered by it.
  wanted.sort(([a], [b]) => a.localeCompare(b, "en", { numeric: true }));
  return Promise.all(
    wanted.map(async ([name, file]) => {
      const stream = name.endsWith(".gz")
        ? file.stream()
        : file.stream().pipeThrough(new CompressionStream("gzip"));
      return { name, content: new Uint8Array(await new Response(stream).arrayBuffer()) };
    }),
  );
}
