import { useContext, useEffect, useState } from 'react';

import { JobConfig, messageOf, Preview } from '../api/client';
import { ClusterState, Store } from '../store';
import { IsShown } from './Panel';

export interface Verdict {
  preview: Preview | null;
  /** Why the size is refused. */
  error: string | null;
}

const TYPING_PAUSE_MS = 120;
/** Each answer costs the controller a scheduling pass, and a busy cluster never stops changing. */
const REST_MS = 1000;

/** Ask the scheduler what a size would get, again whenever the size or the cluster changes. */
export function usePreview(store: Store, config: JobConfig, replaces?: string): Verdict {
  const isShown = useContext(IsShown);
  const [verdict, setVerdict] = useState<Verdict>({ preview: null, error: null });

  useEffect(() => {
    if (!isShown) {
      return;
    }
    let [isCurrent, isDue] = [true, true];
    let askedAbout: ClusterState | null = null;
    const ask = async () => {
      const cluster = store.snapshot();
      isDue = cluster !== askedAbout && !cluster.offline;
      if (!isDue) {
        return;
      }
      askedAbout = cluster;
      const answer = await store.api.preview(config, replaces).then(
        preview => ({ preview, error: null }),
        error => ({ preview: null, error: messageOf(error) })
      );
      if (isCurrent) {
        setVerdict(answer);
        timer = setTimeout(() => void ask(), REST_MS);
      }
    };
    let timer = setTimeout(() => void ask(), TYPING_PAUSE_MS);
    const unsubscribe = store.subscribe(() => void (isDue || ask()));
    return () => {
      isCurrent = false;
      clearTimeout(timer);
      unsubscribe();
    };
  }, [store, config, replaces, isShown]);

  return verdict;
}
