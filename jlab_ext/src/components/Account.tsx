import { Button } from '@jupyterlab/ui-components';
import * as React from 'react';

import { CommandIds, Context } from '../context';
import { useCluster } from '../store';

/** Whose controller this is, and the way to another. */
export function Account({ context }: { context: Context }): JSX.Element | null {
  const { attachment, info, offline, isLockedOut } = useCluster(context.store);
  const url = attachment?.url;
  if (url === null && attachment?.is_fixed) {
    return null;
  }
  if (!attachment && !offline) {
    return null;
  }
  const button = (label: string, command: string) => (
    <Button minimal small onClick={() => void context.commands.execute(command)}>
      {label}
    </Button>
  );
  const who = info && !isLockedOut ? `${info.user} on ` : '';
  const place = url ? who + (/\/\/([^/]*)/.exec(url)?.[1] ?? url) : 'Your own controller';
  return (
    <div className="aq-Account">
      <span title={url ?? undefined}>{attachment && place}</span>
      {!attachment?.is_fixed &&
        (!url || isLockedOut) &&
        button(url ? 'Log in' : 'Join a team', CommandIds.logIn)}
      {!attachment?.is_fixed && url && button('Log out', CommandIds.logOut)}
    </div>
  );
}
