/** Keeping views up to date. One that nobody can see neither draws nor asks. */

import * as React from 'react';

import { messageOf } from '../api/client';
import { IsShown } from '../components/Panel';
import { Store } from '../store';

const ASKING_PAUSE_MS = 1500;

function watchPage(onChange: () => void): () => void {
  document.addEventListener('visibilitychange', onChange);
  return () => document.removeEventListener('visibilitychange', onChange);
}

function useIsSeen(): boolean {
  const isPageHidden = React.useSyncExternalStore(watchPage, () => document.hidden);
  return React.useContext(IsShown) && !isPageHidden;
}

const ignore = () => () => undefined;

/** A part of the store. */
export function useWhileSeen<T>(store: Store, read: () => T): T {
  return React.useSyncExternalStore(useIsSeen() ? store.subscribe : ignore, read);
}

/** The time, in milliseconds, as of at most that many seconds ago. */
export function useNow(seconds: number): number {
  const isSeen = useIsSeen();
  const [now, setNow] = React.useState(Date.now);
  React.useEffect(() => {
    if (isSeen) {
      const timer = window.setInterval(() => setNow(Date.now()), seconds * 1000);
      return () => window.clearInterval(timer);
    }
  }, [seconds, isSeen]);
  return now;
}

export interface Asked<T> {
  /** The last one, which stays while the next is on its way. */
  answer: T | null;
  problem: string | null;
}

/** Ask at once when the question changes, and soon after any of `news` has. */
export function useAsked<T>(question: () => Promise<T>, ...news: unknown[]): Asked<T> {
  const isSeen = useIsSeen();
  const [asked, setAsked] = React.useState<Asked<T>>({ answer: null, problem: null });
  const askAgain = React.useRef<(() => void) | null>(null);
  const heard = React.useRef(news);

  React.useEffect(() => {
    if (news.some((each, place) => each !== heard.current[place])) {
      heard.current = news;
      askAgain.current?.();
    }
  });

  React.useEffect(() => {
    if (!isSeen) {
      return;
    }
    let [isCurrent, isBusy, isWanted] = [true, false, false];
    const ask = async () => {
      isWanted = true;
      while (isCurrent && isWanted && !isBusy) {
        [isBusy, isWanted] = [true, false];
        await question().then(
          answer => isCurrent && setAsked({ answer, problem: null }),
          error => isCurrent && setAsked(last => ({ ...last, problem: messageOf(error) }))
        );
        await new Promise(resolve => window.setTimeout(resolve, ASKING_PAUSE_MS));
        isBusy = false;
      }
    };
    askAgain.current = () => void ask();
    void ask();
    return () => {
      isCurrent = false;
    };
  }, [question, isSeen]);
  return asked;
}
