import * as React from 'react';

export type Fact = [label: string, lines: React.ReactNode[]];

/** A fact without lines is left out. */
export function Facts({ facts }: { facts: Fact[] }): JSX.Element {
  return (
    <dl className="aq-Facts">
      {facts.map(([label, lines]) => {
        const told = lines.filter(Boolean);
        return told.length === 0 ? null : (
          <React.Fragment key={label}>
            <dt>{label}</dt>
            {told.map((line, index) => (
              <dd key={index}>{line}</dd>
            ))}
          </React.Fragment>
        );
      })}
    </dl>
  );
}
