import { Button, closeIcon, HTMLSelect } from '@jupyterlab/ui-components';
import * as React from 'react';

import { nameOf } from '../format';
import { Store, useCluster } from '../store';

interface Props {
  store: Store;
  /** Each like `OWNER+NAME[/sub][:ro]`. */
  mounts: string[];
  onChange: (mounts: string[]) => void;
}

const withoutMode = (mount: string) => mount.replace(/:r[ow]$/, '');

export function MountsField({ store, mounts, onChange }: Props): JSX.Element | null {
  const { vfolders, info } = useCluster(store);
  const chosen = mounts.map(withoutMode);
  const others = vfolders.filter(each => {
    const isAutomatic = each.owner === info?.user && each.name.startsWith('.');
    return each.state === 'ready' && !isAutomatic && !chosen.includes(each.full_name);
  });

  const row = (mount: string, index: number) => {
    const vfolder = vfolders.find(each => each.full_name === withoutMode(mount));
    const name = vfolder ? nameOf(vfolder, info) : withoutMode(mount);
    const replace = (...now: string[]) =>
      onChange(mounts.flatMap((each, at) => (at === index ? now : [each])));
    return (
      <div key={withoutMode(mount)} className="aq-Mount">
        <span className="aq-Session-name" title={`$ALIQUOT_VFOLDERS/${vfolder?.name ?? name}`}>
          {name}
        </span>
        <label>
          <input
            type="checkbox"
            aria-label={`Mount ${name} read-only`}
            checked={mount.endsWith(':ro')}
            disabled={vfolder?.access === 'ro'}
            onChange={event => replace(withoutMode(mount) + (event.target.checked ? ':ro' : ''))}
          />
          read-only
        </label>
        <span className="aq-Session-actions">
          <Button
            minimal
            small
            type="button"
            aria-label={`Unmount ${name}`}
            onClick={() => replace()}
          >
            <closeIcon.react tag="span" />
          </Button>
        </span>
      </div>
    );
  };

  return mounts.length + others.length === 0 ? null : (
    <div>
      <label className="aq-Field">
        Mounts
        <HTMLSelect
          value=""
          disabled={others.length === 0}
          options={[
            { value: '', label: 'Add a vfolder…' },
            ...others.map(each => ({
              value: each.full_name + (each.access === 'ro' ? ':ro' : ''),
              label: nameOf(each, info)
            }))
          ]}
          onChange={event => onChange([...mounts, event.target.value])}
        />
      </label>
      {mounts.map(row)}
    </div>
  );
}
