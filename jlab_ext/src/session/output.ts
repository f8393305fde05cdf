import { Api } from '../api/client';
import { plainText } from '../format';

const HEADER_BYTES = 9;
const RECONNECT_MS = 2000;
const LONGEST_LINE = 4096;
const KEPT_LINES = 2000;

/** Whose output. */
export interface Source {
  id: string;
  attempt: number;
  member: string;
}

/** Pass on an attempt's output as it comes, from `tail` bytes before its end or from its start. */
export function follow(
  api: Api,
  { id, attempt, member }: Source,
  tail: number | null,
  receive: (text: string) => void
): () => void {
  const decoders = new Map<number, TextDecoder>();
  let position: Record<string, string> = tail === null ? {} : { tail: String(tail) };
  let isDone = false;
  let socket: WebSocket;

  const decode = (data: ArrayBuffer) => {
    const header = new DataView(data);
    const decoder = decoders.get(header.getUint8(0)) ?? new TextDecoder();
    decoders.set(header.getUint8(0), decoder);
    position = { after: header.getBigUint64(1).toString() };
    return decoder.decode(data.slice(HEADER_BYTES), { stream: true });
  };
  const connect = () => {
    if (isDone) {
      return;
    }
    const query = { ...position, attempt: String(attempt), member, follow: 'true' };
    socket = api.openSocket(`sessions/${id}/output`, query);
    socket.onclose = () => window.setTimeout(connect, RECONNECT_MS);
    socket.onmessage = ({ data }) => {
      if (data instanceof ArrayBuffer) {
        receive(decode(data));
      } else {
        isDone = true;
      }
    };
  };

  connect();
  return () => {
    isDone = true;
    socket.onmessage = null;
    socket.close();
  };
}

export interface Line {
  number: number;
  text: string;
}

export interface Findings {
  /** How many lines match. */
  count: number;
  /** The last of those, with the lines around them. */
  lines: Line[];
  isCut: boolean;
}

/** Like `grep -i -F -C`. It keeps only what it will show, so a log of any size can pass through. */
export class Search {
  private readonly found: Findings = { count: 0, lines: [], isCut: false };
  private before: Line[] = [];
  private owed = 0;
  private number = 0;
  private unfinished = '';

  constructor(
    private readonly pattern: RegExp,
    private readonly around: number
  ) {}

  add(text: string): void {
    const lines = (this.unfinished + text).split('\n');
    this.unfinished = lines.pop()?.slice(-16 * LONGEST_LINE) ?? '';
    lines.forEach(line => this.take(plainText(line)));
    if (this.found.lines.length > KEPT_LINES) {
      this.found.lines = this.found.lines.slice(-KEPT_LINES);
      this.found.isCut = true;
    }
  }

  /** The last line counts although it has no end yet. */
  findings(): Findings {
    const { count, lines, isCut } = this.found;
    const text = plainText(this.unfinished);
    const at = text.search(this.pattern);
    const last = [...this.before, { number: this.number + 1, text: shortened(text, at) }];
    return at < 0
      ? { count, lines: [...lines], isCut }
      : { count: count + 1, lines: [...lines, ...last], isCut };
  }

  private take(text: string): void {
    const at = text.search(this.pattern);
    const line = { number: ++this.number, text: shortened(text, at) };
    if (at >= 0) {
      this.found.count++;
      this.found.lines.push(...this.before, line);
      [this.before, this.owed] = [[], this.around];
    } else if (this.owed > 0) {
      this.owed--;
      this.found.lines.push(line);
    } else if (this.before.push(line) > this.around) {
      this.before.shift();
    }
  }
}

/** The part of a long line that has the match. */
function shortened(text: string, at: number): string {
  if (text.length <= LONGEST_LINE) {
    return text;
  }
  const start = Math.max(0, at - LONGEST_LINE / 2);
  const end = start + LONGEST_LINE;
  return (start > 0 ? '…' : '') + text.slice(start, end) + (end < text.length ? '…' : '');
}

/** It matches the text as typed, in either case, and captures it. */
export function patternOf(query: string): RegExp {
  return new RegExp(`(${query.replace(/[\\^$.*+?()[\]{}|]/g, '\\$&')})`, 'i');
}
