import { Button, deleteIcon, folderIcon, LabIcon, shareIcon } from '@jupyterlab/ui-components';
import * as React from 'react';

import { Vfolder } from '../api/vfolders';
import { CommandIds, Context } from '../context';
import { describeShares, formatSize, nameOf } from '../format';
import { useCluster } from '../store';
import { ActionButton } from './ActionButton';

export function VfolderList({ context }: { context: Context }): JSX.Element {
  const { vfolders } = useCluster(context.store);
  return (
    <>
      {vfolders.length === 0 ? (
        <p className="aq-Empty">A vfolder keeps data that any session can mount, on any node.</p>
      ) : (
        <ul className="aq-Sessions" aria-label="Vfolders">
          {vfolders.map(vfolder => (
            <VfolderRow key={vfolder.id} context={context} vfolder={vfolder} />
          ))}
        </ul>
      )}
      <Button
        minimal
        small
        className="aq-Link"
        onClick={() => void context.commands.execute(CommandIds.newVfolder)}
      >
        New vfolder…
      </Button>
    </>
  );
}

function VfolderRow({ context, vfolder }: { context: Context; vfolder: Vfolder }): JSX.Element {
  const { info, sessions } = context.store.snapshot();
  const name = nameOf(vfolder, info);
  const action = (label: string, icon: LabIcon, command: string) => (
    <ActionButton {...{ context, label, icon, command, name }} id={vfolder.id} />
  );
  const { size, quota, files } = vfolder;
  const amount = formatSize(size) + (quota ? ` of ${formatSize(quota)}` : '');
  const facts = [
    vfolder.state === 'cloning' && 'Cloning',
    vfolder.state === 'moving' && 'Moving',
    vfolder.measured_at ? `${amount}, ${files} ${files === 1 ? 'file' : 'files'}` : 'Counting',
    vfolder.volume === null ? 'existing data' : vfolder.volume !== 'local' && vfolder.volume,
    vfolder.access === 'ro' && 'read-only',
    Object.keys(vfolder.shares).length > 0 && `shared with ${describeShares(vfolder.shares)}`
  ];
  const unsent = vfolder.unsent.map(id => sessions.find(each => each.id === id)?.name ?? id);

  return (
    <li className={`aq-Session aq-Vfolder ${unsent.length > 0 ? 'aq-mod-warned' : ''}`}>
      <span className="aq-Session-name" title={`vfolder://${vfolder.full_name}`}>
        {name}
      </span>
      <span className="aq-Session-actions">
        {vfolder.state === 'ready' && action('Browse', folderIcon, CommandIds.openVfolder)}
        {vfolder.may_manage &&
          info?.is_shared &&
          action('Share', shareIcon, CommandIds.shareVfolder)}
        {vfolder.may_manage && action('Move to trash', deleteIcon, CommandIds.removeVfolder)}
      </span>
      <span className="aq-Session-detail">{facts.filter(Boolean).join(' · ')}</span>
      {quota && (
        <meter value={size} max={quota} high={quota * 0.9} optimum={0} aria-label="Quota used" />
      )}
      {unsent.length > 0 && (
        <span className="aq-Session-message">
          Not all that {unsent.join(', ')} wrote is here yet.
        </span>
      )}
    </li>
  );
}
