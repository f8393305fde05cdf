import { Button, LabIcon } from '@jupyterlab/ui-components';
import * as React from 'react';

import { Context } from '../context';

interface Props {
  context: Context;
  label: string;
  icon: LabIcon;
  command: string;
  /** Of the row that it is in. */
  id: string;
  name: string;
}

export function ActionButton({ context, label, icon, command, id, name }: Props): JSX.Element {
  return (
    <Button
      minimal
      small
      title={label}
      aria-label={`${label} ${name}`}
      onClick={() => void context.commands.execute(command, { id })}
    >
      <icon.react tag="span" />
    </Button>
  );
}
