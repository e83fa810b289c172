export const GIB = 2 ** 30;

export function number(value: number, places = 0): string {
  return value.toLocaleString("en-US", { maximumFractionDigits: places });
}

export function count(value: number, noun: string): string {
  return `${number(value)} ${noun}${value === 1 ? "" : "s"}`;
}

export function gib(bytes: number): string {
  return `${number(bytes / GIB, bytes < 10 * GIB ? 1 : 0)} GiB`;
}

/** Traffic is in powers of ten, as link speeds are. */
export function volume(bytes: number): string {
  const units = ["B", "kB", "MB", "GB", "TB", "PB"];
  const power = Math.min(Math.floor(Math.log10(Math.max(bytes, 1)) / 3), units.length - 1);
  const value = bytes / 1000 ** power;
  return `${number(value, value < 10 ? 1 : 0)} ${units[power]}`;
}

export function duration(seconds: number): string {
  if (seconds < 90) return `${number(seconds, seconds < 10 ? 1 : 0)} s`;
  if (seconds < 90 * 60) return `${number(seconds / 60)} min`;
  return seconds < 48 * 3600 ? `${number(seconds / 3600, 1)} h` : `${number(seconds / 86400)} days`;
}

export function sentence(text: string): string {
  return text.charAt(0).toUpperCase() + text.slice(1);
}
