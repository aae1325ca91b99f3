const digits = (most) => new Intl.NumberFormat("en", { maximumFractionDigits: most }).format;
const [whole, tenths, hundredths] = [0, 1, 2].map(digits);

export const count = whole;
export const compact = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 }).format;
export const rate = (value) => (value >= 100 ? whole : value >= 1 ? tenths : hundredths)(value);
export const clock = (seconds) => new Date(seconds * 1000).toLocaleTimeString([], { hourCycle: "h23" });
export const date = (seconds) => seconds && new Date(seconds * 1000).toLocaleString([], { hourCycle: "h23" });

export function duration(seconds) {
  if (seconds == null) return "–";
  if (seconds === 0) return "0 s";
  if (seconds < 1) return `${rate(seconds * 1000)} ms`;
  if (seconds < 120) return `${tenths(seconds)} s`;
  return seconds < 7200 ? `${whole(seconds / 60)} min` : `${tenths(seconds / 3600)} h`;
}

export const milliseconds = (value) => duration(value == null ? null : value / 1000);
