import { Button, LabIcon } from '@jupyterlab/ui-components';
import { CommandRegistry } from '@lumino/commands';
import * as React from 'react';

import { AppCommandIds } from '../apps/ids';

interface Props {
  commands: CommandRegistry;
  command: string;
  args?: Record<string, string>;
  /** Of the row that it is in. */
  name?: string;
}

/** A command's own icon and caption. */
export function CommandButton({ commands, command, args, name }: Props): JSX.Element {
  const caption = commands.caption(command, args) || commands.label(command, args);
  return (
    <Button
      minimal
      small
      title={caption}
      aria-label={name ? `${caption}: ${name}` : caption}
      data-command={command}
      onClick={() => void commands.execute(command, args)}
    >
      <LabIcon.resolveReact icon={commands.icon(command, args)} tag="span" />
    </Button>
  );
}

/** The buttons that lead into a running session, or into one of its members. */
export function WaysIn(props: {
  commands: CommandRegistry;
  id: string;
  member?: string;
  name: string;
}): JSX.Element {
  const { commands, id, member, name } = props;
  const args = { id, ...(member && { member }) };
  return (
    <>
      {[AppCommandIds.terminal, AppCommandIds.openApp].map(command => (
        <CommandButton key={command} {...{ commands, command, args, name }} />
      ))}
    </>
  );
}
